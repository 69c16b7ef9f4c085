"""The optimizer, its state and its schedule."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ssel.config import TrainConfig
from ssel.hardware import Hardware
from ssel.model import Model

MOMENTUM = 0.9


def schedule(config: TrainConfig, step: int, total_steps: int) -> float:
    """The factor on every learning rate."""
    warm_steps = round(config.warmup * total_steps)
    if step < warm_steps:
        return (step + 1) / (warm_steps + 1)
    if config.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warm_steps) / (total_steps - warm_steps))) / 2
    return (
        0.1 ** sum(10 * step >= tenths * total_steps for tenths in (7, 9))
        if config.schedule == "step"
        else 1.0
    )


class Optimizer:
    """One for the network and all methods. Its state is made at once, and then only changed in place."""

    def __init__(self, model: Model, config: TrainConfig, hardware: Hardware) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.clip_norm, self.coupled_decay = (
            config.clip_norm,
            config.weight_decay * (config.optimizer != "adamw"),
        )
        rates: dict[nn.Module, float] = {model.network.encoder: config.encoder_lr or config.lr}
        rates |= {model.network.predictor: config.lr} | {
            own: config.lr * own.lr_factor for own in model.methods
        }
        groups: dict[float, list[Tensor]] = {}
        for module, rate in rates.items():
            groups.setdefault(rate, []).extend(own for own in module.parameters() if own.requires_grad)
        is_fused = hardware.device.type in ("cpu", "cuda")
        options: dict[str, Any] = {"weight_decay": config.weight_decay, "fused": is_fused}
        if config.optimizer == "sgd":
            options |= {"momentum": MOMENTUM, "nesterov": True}
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[
            config.optimizer
        ]
        self.inner = kind(
            [{"params": own, "base_lr": rate} for rate, own in groups.items() if own], **options
        )
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

        # Fused kernels silently misread a gradient whose layout is not its parameter's.
        self.gradients: dict[Tensor, Tensor] = {
            parameter: torch.zeros_like(parameter) for parameter in self.parameters
        }
        for parameter in self.parameters:
            # Left to the fused kernel, momentum stays uninitialised when fp16 skips the first step.
            names = ["momentum_buffer"] if config.optimizer == "sgd" else ["exp_avg", "exp_avg_sq"]
            self.inner.state[parameter] = {name: torch.zeros_like(parameter) for name in names}
            if config.optimizer != "sgd":
                self.inner.state[parameter]["step"] = torch.zeros(
                    (), device=hardware.device if is_fused else "cpu"
                )

    @property
    def active(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters if parameter.requires_grad]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], factor: float, loss_scale: Tensor | None) -> None:
        """`gradients` are those of the active parameters. The others do not even decay."""
        for parameter, gradient in self.gradients.items():
            parameter.grad = gradient if parameter.requires_grad else None
        active = self.active
        torch._foreach_copy_([self.gradients[parameter] for parameter in active], list(gradients))
        for group in self.inner.param_groups:
            group["lr"] = group["base_lr"] * factor
        if self.clip_norm or loss_scale is not None:
            self.scaler.unscale_(self.inner)
        if self.clip_norm:
            nn.utils.clip_grad_norm_(active, self.clip_norm)
        if loss_scale is not None and self.coupled_decay:
            # That decay is a term of the loss, and would swamp the rest if it were not scaled with it.
            excess = torch._foreach_mul(active, (1 - loss_scale) * self.coupled_decay)
            torch._foreach_sub_([self.gradients[parameter] for parameter in active], excess)
        self.scaler.step(self.inner)
        self.scaler.update()

    def reset(self) -> None:
        for state in self.inner.state.values():
            for tensor in state.values():
                tensor.zero_()

    def state_dict(self) -> dict[str, Any]:
        states = {number: self.inner.state[parameter] for number, parameter in enumerate(self.parameters)}
        return {"optimizer": states, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Copied in place, as the hardware that saved them may have used another layout.
        for number, parameter in enumerate(self.parameters):
            for name, saved in state["optimizer"][number].items():
                self.inner.state[parameter][name].copy_(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
