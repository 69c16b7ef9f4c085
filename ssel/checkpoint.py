"""Everything needed to go on from the end of an epoch.

No generator state is stored: all randomness is a function of the seed and the step or epoch.
"""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ssel.errors import InputError
from ssel.files import atomic_path, check_format
from ssel.step import Stepper

FORMAT = 1


@dataclass
class Progress:
    history: list[dict[str, float]] = field(default_factory=list)  # a row per epoch
    trace: list[dict[str, float]] = field(default_factory=list)  # about 200 rows over the whole run
    best_epoch: int = 0  # the earliest with the highest val_acc, counted from 1
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    images: int = 0  # trained on, by all workers
    train_seconds: float = 0.0  # in training steps alone


def save(path: Path, identity: str, stepper: Stepper, progress: Progress) -> None:
    state = {"format": FORMAT, "identity": identity, "progress": vars(progress), **stepper.state_dict()}
    if progress.best_epoch == len(progress.history):
        # The same tensors under two names are written once.
        state["progress"] = vars(progress) | {"best_weights": stepper.model.network.state_dict()}
    with atomic_path(path) as scratch:
        torch.save(state, scratch)


def load(path: Path, identity: str, stepper: Stepper) -> Progress:
    state = torch.load(path, map_location="cpu", weights_only=True)
    check_format(path, state["format"], FORMAT)
    if state["identity"] != identity:
        raise InputError(f"{path} is a checkpoint of other data, settings or seed. Give another path.")
    stepper.load_state_dict(state)
    return Progress(**state["progress"])
