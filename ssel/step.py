"""One optimizer step. Nothing here makes the host wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ssel import workers
from ssel.batch import Batch
from ssel.config import TrainConfig
from ssel.hardware import Hardware
from ssel.network import Network, Pass
from ssel.recipe import Model

MOMENTUM = 0.9


def learning_rate(base: float, step: int, total_steps: int) -> float:
    """Falls tenfold after 70% and after 90% of the run."""
    return base * 0.1 ** sum(10 * step >= tenths * total_steps for tenths in (7, 9))


def forward(network: Network, batch: Batch, hardware: Hardware) -> Pass:
    encoded, prediction = network.run(batch.inputs, hardware)
    return Pass(batch, encoded, prediction, *network.predictor.loss(prediction, batch.labels))


def differentiate(objective: Tensor, parameters: Sequence[Tensor]) -> Sequence[Tensor]:
    """The gradient over all workers' batches.

    There is no DistributedDataParallel wrapper: under it, `autograd.grad` is silently one worker's own.
    """
    return workers.mean_each(torch.autograd.grad(objective, parameters, materialize_grads=True))


class Stepper:
    def __init__(self, model: Model, config: TrainConfig, hardware: Hardware) -> None:
        self.model, self.hardware = model, hardware
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.SGD(
            self.parameters,
            lr=config.lr,
            momentum=MOMENTUM,
            nesterov=True,
            weight_decay=config.weight_decay,
            fused=hardware.device.type in ("cpu", "cuda"),
        )
        # Fused kernels silently misread a gradient whose layout is not its parameter's.
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
            # Left to the fused kernel, momentum stays uninitialised when fp16 skips the first step.
            self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

    def __call__(self, batch: Batch, lr: float) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns this worker's mean loss, and the values that the methods trace."""
        p = forward(self.model.network, batch, self.hardware)
        loss = p.loss.mean()
        gradients = differentiate(self.scaler.scale(loss), self.parameters)
        with torch.no_grad():
            torch._foreach_copy_(self.gradients, list(gradients))
            for group in self.optimizer.param_groups:
                group["lr"] = lr
            self.scaler.step(self.optimizer)
            self.scaler.update()
            traced: dict[str, Tensor] = {}
            for method in self.model.methods:
                traced |= method.after_step(p, self.model.network)
        return loss.detach(), traced

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        # Copied in place, as the hardware that saved them may have used another layout.
        for number, parameter in enumerate(self.parameters):
            for name, saved in state["optimizer"][number].items():
                self.optimizer.state[parameter][name].copy_(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
