"""One forward pass through a recipe's hooks, and its gradient."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import dropout

from ssel import workers
from ssel.batch import Batch
from ssel.config import TrainConfig
from ssel.encoders import Encoded
from ssel.functional import batch_norms, label_shares
from ssel.hardware import Hardware
from ssel.model import Model
from ssel.network import Pass, task_losses


@dataclass(frozen=True)
class Objective:
    p: Pass
    task_loss: Tensor
    penalties: dict[str, Tensor]
    scale: Tensor | None

    def total(self) -> Tensor:
        return self.scaled(sum(self.penalties.values(), self.task_loss))

    def scaled(self, loss: Tensor) -> Tensor:
        return loss if self.scale is None else loss * self.scale


def objective(model: Model, batch: Batch, config: TrainConfig, hardware: Hardware) -> Objective:
    """It changes no method's state."""
    network, methods, stages = model.network, model.methods, {}
    for method in methods:
        batch = method.augment(batch)
    if smoothing := config.label_smoothing:
        classes = methods[0].shapes.classes
        batch = batch._replace(
            labels=label_shares(batch.labels, classes) * (1 - smoothing) + smoothing / classes
        )

    labelled, unlabelled = len(batch.inputs), None
    inputs = torch.cat([batch.inputs, batch.unlabelled.inputs]) if batch.unlabelled else batch.inputs

    def visit(stage: int, maps: Tensor) -> Tensor:
        stages[stage] = maps[:labelled] if batch.unlabelled else maps
        for method in methods:
            maps = method.restyle(stage, maps)
        return maps

    with hardware.autocast():
        has_visitors = any("an encoder with stages" in method.needs for method in methods)
        is_apart = not (has_visitors or batch.unlabelled) and _passes_domains_apart(model)
        with network.encoder.visiting(visit) if has_visitors else nullcontext():
            parts = [
                model.encode(network.encoder, own)
                for own in inputs.chunk(batch.domain_count if is_apart else 1)
            ]
        if config.dropout:
            parts = [
                part.change(lambda own: own * dropout(_per_channel(own), config.dropout, network.training))
                for part in parts
            ]
        encoded = Encoded(*map(torch.cat, zip(*parts, strict=True))) if is_apart else parts[0]
        apart = [*map(network.predictor, parts)] if is_apart else []
        if batch.unlabelled:
            encoded, unlabelled = (
                encoded.change(lambda own: own[:labelled]),
                encoded.change(lambda own: own[labelled:]),
            )
        reworked = encoded
        for method in methods:
            reworked = method.rework(reworked, batch, network)
        prediction = network.predictor(reworked)
    p = Pass(
        batch,
        encoded,
        prediction,
        *task_losses(network.predictor, batch, prediction),
        stages,
        hardware,
        unlabelled,
        [task_losses(network.predictor, batch.part(slice(n, n + 1)), own)[0] for n, own in enumerate(apart)],
    )

    penalties: dict[str, Tensor] = {}
    for method in methods:
        penalties |= {f"{method.name}_{name}": own for name, own in method.penalty(p, network).items()}
    scales = [method.scale(batch) for method in methods if method.defines("scale")]
    scale = torch.stack(scales).prod() if scales else None
    return Objective(p, (model.owner("reduce") or methods[0]).reduce(p), penalties, scale)


def _passes_domains_apart(model: Model) -> bool:
    """Then a domain's gradient takes only its share of a backward pass. No image may affect another."""
    return (
        model.owner("gradients") is not None
        and not any(own.uses(hook, own.config) for own in model.methods for hook in ("predictor", "rework"))
        and not any(norm.training for norm in batch_norms(model.network))
    )


def _per_channel(values: Tensor) -> Tensor:
    return values.new_ones(*values.shape[:2], *[1] * (values.ndim - 2))


def differentiate(total: Tensor, parameters: Sequence[Tensor], *, again: bool = False) -> Sequence[Tensor]:
    """The gradient over all workers' batches.

    There is no DistributedDataParallel wrapper: under it, `autograd.grad` is silently one worker's own.
    """
    return workers.mean_each(
        torch.autograd.grad(total, parameters, retain_graph=again, materialize_grads=True)
    )


def gradients(
    model: Model, found: Objective, parameters: Sequence[Tensor], scaler: torch.amp.GradScaler
) -> Sequence[Tensor]:
    if not (owner := model.owner("gradients")):
        return differentiate(scaler.scale(found.total()), parameters)

    def of(loss: Tensor) -> Sequence[Tensor]:
        return differentiate(scaler.scale(found.scaled(loss)), parameters, again=True)

    # Apart, since a term that all domains share would make their gradients agree.
    own = owner.gradients(found.p, of)
    penalty = sum(found.penalties.values(), found.task_loss.new_zeros(()))
    return torch._foreach_add(list(own), list(of(penalty))) if penalty.requires_grad else own
