"""One optimizer step. Nothing here makes the host wait for the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssel import workers
from ssel.batch import Batch
from ssel.config import TrainConfig
from ssel.functional import batch_norms
from ssel.hardware import Hardware
from ssel.look_ahead import step_gradients
from ssel.model import Model
from ssel.objective import Objective
from ssel.optimizer import Optimizer
from ssel.replay import Replay


class Stepped(NamedTuple):
    losses: dict[str, Tensor]  # this worker's task loss and penalties
    traced: dict[str, Tensor]


class Stepper:
    def __init__(self, model: Model, config: TrainConfig, hardware: Hardware) -> None:
        self.model, self.config, self.hardware = model, config, hardware
        if hardware.uses_winograd:
            from ssel.winograd import use_winograd  # loads Numba, which nothing else needs

            use_winograd(model)
        self.optimizer = Optimizer(model, config, hardware)
        self.encoder_parameters = [own for own in model.network.encoder.parameters() if own.requires_grad]
        self.trains_encoder = True
        self._start_recording()
        self.enter_training()

    def _start_recording(self) -> None:
        is_wanted = self.hardware.is_gpu and self.hardware.compiles
        is_possible = is_wanted and self.model.is_replayable and workers.count() == 1
        self.replay: Replay[tuple[Objective, Sequence[Tensor]]] | None = Replay() if is_possible else None

    def gradients(self, batch: Batch) -> tuple[Objective, Sequence[Tensor]]:
        optimizer = self.optimizer
        return step_gradients(
            self.model, batch, self.config, self.hardware, optimizer.active, optimizer.scaler
        )

    def enter_training(self) -> None:
        encoder = self.model.train().network.encoder.train(self.trains_encoder)
        for norm in batch_norms(encoder) if self.config.freeze_batch_norm else ():
            norm.eval()
        for parameter in self.encoder_parameters:
            parameter.requires_grad_(self.trains_encoder)

    def train_encoder(self, on: bool) -> None:
        if on != self.trains_encoder:
            self.trains_encoder = on
            self._start_recording()
            self.enter_training()

    def __call__(self, batch: Batch, lr_factor: float) -> Stepped:
        model = self.model
        found, gradients = self.replay(self.gradients, batch) if self.replay else self.gradients(batch)
        self.optimizer.step(gradients, lr_factor, found.scale)
        with torch.no_grad():
            traced: dict[str, Tensor] = {}
            for method in model.methods:
                traced |= method.after_step(found.p, model.network)
        losses = {"train_loss": found.task_loss} | found.penalties
        # Copied, since the next replay overwrites them.
        return Stepped(
            *({name: value.detach().clone() for name, value in own.items()} for own in (losses, traced))
        )

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict()} | self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state)
