"""Meta-learning: a step on one part of the batch is judged by a loss on another."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from ssel import workers
from ssel.batch import Batch
from ssel.config import TrainConfig
from ssel.hardware import Hardware
from ssel.method import LookAhead
from ssel.model import Model
from ssel.network import probe
from ssel.objective import Objective, differentiate, gradients, objective


def step_gradients(
    model: Model,
    batch: Batch,
    config: TrainConfig,
    hardware: Hardware,
    parameters: Sequence[Tensor],
    scaler: torch.amp.GradScaler,
) -> tuple[Objective, Sequence[Tensor]]:
    """Any recipe's objective, and its gradient times the scaler's factor."""
    rule = model.owner("episode")
    if not isinstance(rule, LookAhead):
        found = objective(model, batch, config, hardware)
        return found, gradients(model, found, parameters, scaler)

    meta_train, meta_test = rule.episode(batch)
    if is_second_order := rule.config.second_order:
        # Fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            found = objective(model, meta_train, config, hardware)
        total = scaler.scale(found.total())
        own = torch.autograd.grad(total, parameters, create_graph=True, materialize_grads=True)
        inner = workers.mean_each([gradient.detach() for gradient in own])
    else:
        found = objective(model, meta_train, config, hardware)
        inner = gradients(model, found, parameters, scaler)

    factor, rate = scaler.scale(found.task_loss.new_ones(())), rule.inner_lr
    plain = [part.requires_grad_(is_second_order) for part in torch._foreach_div(list(inner), factor)]
    directions = rule.direction(plain)
    with torch.no_grad():
        ahead = torch._foreach_add(list(parameters), list(directions), alpha=-rate)
    names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
    moved = {names[old]: new.requires_grad_() for old, new in zip(parameters, ahead, strict=True)}
    losses = functional_call(
        model, moved, lambda: rule.meta_losses(probe(model.network, meta_test, hardware))
    )
    outer = differentiate(scaler.scale(found.scaled(torch.stack([*losses.values()]).sum())), ahead)
    summed = torch._foreach_add(list(inner), list(outer))
    if is_second_order:
        pulled = torch.autograd.grad(directions, plain, outer)
        products = [(first * second).sum() for first, second in zip(own, pulled, strict=True)]
        curvature = differentiate(torch.stack(products).sum() / factor, parameters)
        torch._foreach_add_(summed, list(curvature), alpha=-rate)
    named = {f"{rule.name}_{name}": loss for name, loss in losses.items()}
    return replace(found, penalties=found.penalties | named), summed
