"""Everything needed to go on from the end of an epoch.

No generator state is stored: all randomness is a function of the seed and the step or epoch.
"""

import io
import pickle
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ssel.errors import InputError
from ssel.files import Blob, check_format, write_whole
from ssel.step import Stepper

FORMAT = 1


class DamagedCheckpointError(InputError):
    """The file is cut short, or is something else."""


@dataclass
class Progress:
    history: list[dict[str, float]] = field(default_factory=list)  # a row per epoch
    trace: list[dict[str, float]] = field(default_factory=list)  # about 200 rows over the whole run
    best_epoch: int = 0  # the earliest with the highest val_acc, counted from 1
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    readout_epochs: dict[str, int] = field(default_factory=dict)  # each one's best
    readout_weights: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    images: int = 0  # trained on, by all workers
    train_seconds: list[float] = field(default_factory=list)  # of each epoch's steps alone


class Checkpoint:
    """Writes behind the training, since on a GPU an epoch can be as short as a write."""

    def __init__(self, path: Path | Blob, identity: str) -> None:
        self.path, self.identity = path, identity
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def load(self, stepper: Stepper) -> Progress:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return Progress()
        try:
            state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except (RuntimeError, ValueError, EOFError, LookupError, pickle.UnpicklingError) as error:
            raise DamagedCheckpointError(f"{self.path} is not a whole checkpoint. Move it away.") from error
        check_format(self.path, state["format"], FORMAT)
        if state["identity"] != self.identity:
            raise InputError(
                f"{self.path} is a checkpoint of other data, settings or seed. Give another path."
            )
        stepper.load_state_dict(state)
        return Progress(**state["progress"])

    def save(self, stepper: Stepper, progress: Progress) -> None:
        self._wait()
        state = tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), stepper.state_dict())
        # The lists grow while this is being written.
        kept = Progress(**{name: copy(value) for name, value in vars(progress).items()})
        if progress.best_epoch == len(progress.history) and not stepper.model.owner("set_weights"):
            # The same tensors under two names are written once.
            kept.best_weights = {name: state["model"][f"network.{name}"] for name in progress.best_weights}
        state |= {"format": FORMAT, "identity": self.identity, "progress": vars(kept)}
        self._writing = self._writer.submit(self._write, state)

    def close(self) -> None:
        self._writer.shutdown()
        self._wait()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, state: dict[str, Any]) -> None:
        # Through memory, since PyTorch's own writer hides a full disk behind an error about positions.
        torch.save(state, file := io.BytesIO())
        write_whole(self.path, file.getbuffer())
