"""One optimizer step. Nothing here makes the host wait for the device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssel.batch import Batch
from ssel.config import TrainConfig
from ssel.functional import batch_norms
from ssel.hardware import Hardware
from ssel.objective import gradients, objective
from ssel.optimizer import Optimizer
from ssel.recipe import Model


class Stepped(NamedTuple):
    losses: dict[str, Tensor]  # this worker's task loss and penalties
    traced: dict[str, Tensor]


class Stepper:
    def __init__(self, model: Model, config: TrainConfig, hardware: Hardware) -> None:
        self.model, self.config, self.hardware = model, config, hardware
        self.optimizer = Optimizer(model, config, hardware)
        self.encoder_parameters = [own for own in model.network.encoder.parameters() if own.requires_grad]
        self.trains_encoder = True
        self.enter_training()

    def enter_training(self) -> None:
        encoder = self.model.train().network.encoder.train(self.trains_encoder)
        for norm in batch_norms(encoder) if self.config.freeze_batch_norm else ():
            norm.eval()
        for parameter in self.encoder_parameters:
            parameter.requires_grad_(self.trains_encoder)

    def train_encoder(self, on: bool) -> None:
        if on != self.trains_encoder:
            self.trains_encoder = on
            self.enter_training()

    def __call__(self, batch: Batch, lr_factor: float) -> Stepped:
        model, optimizer = self.model, self.optimizer
        found = objective(model, batch, self.config, self.hardware)
        optimizer.step(gradients(model, found, optimizer.active, optimizer.scaler), lr_factor, found.scale)
        with torch.no_grad():
            traced: dict[str, Tensor] = {}
            for method in model.methods:
                traced |= method.after_step(found.p, model.network)
        losses = {"train_loss": found.task_loss} | found.penalties
        return Stepped({name: loss.detach() for name, loss in losses.items()}, traced)

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict()} | self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state)
