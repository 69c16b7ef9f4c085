"""Each method's step against ERM's: python -m benchmarks.methods [NAME ...]"""

import sys
import time
from collections.abc import Iterable
from statistics import median

import torch
from torch import Tensor

import ssel
from benchmarks.measure import print_table
from ssel.batch import Batch
from ssel.registry import METHODS
from ssel.step import Stepper

DOMAINS, IMAGES, SIZE, PAIRS = 3, 8, 224, 3
RUN_STEPS = 1000


def stepper_of(method: str, hardware: ssel.Hardware) -> Stepper:
    recipe = ssel.Recipe(method=method, train=ssel.TrainConfig(lr=1e-6))
    model = recipe.build(7, DOMAINS, hardware, steps=RUN_STEPS, unlabelled=IMAGES)
    return Stepper(model, recipe.train, hardware)


def last_batch(hardware: ssel.Hardware) -> Batch:
    rows = torch.arange(DOMAINS * IMAGES, device=hardware.device)
    images = torch.rand(len(rows), 3, SIZE, SIZE, device=hardware.device, dtype=hardware.dtype)
    return Batch(images, rows % 7, rows // IMAGES, rows[0] + RUN_STEPS - 1, DOMAINS, rows)


def step_seconds(stepper: Stepper, batch: Batch) -> float:
    started = time.perf_counter()
    stepper(batch, 1).losses["train_loss"].item()
    return time.perf_counter() - started


def held_bytes(stepper: Stepper, batch: Batch) -> int:
    """Weights, state, gradients, the optimizer's state, and what autograd keeps of one forward pass."""
    sizes: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
        stepper(batch, 1)
    optimizer = stepper.optimizer
    state = [tensor for own in optimizer.inner.state.values() for tensor in own.values()]
    for tensor in [*stepper.model.state_dict().values(), *optimizer.gradients.values(), *state]:
        count(tensor)
    return sum(sizes.values())


def methods(names: Iterable[str] = METHODS) -> None:
    """Steps alternate with ERM's, so that both meet the same machine."""
    (hardware := ssel.Hardware.detect()).tune_process()
    erm, batch, rows = stepper_of("erm", hardware), last_batch(hardware), []
    erm_bytes = held_bytes(erm, batch)
    for name in names:
        stepper = stepper_of(name, hardware)
        own = batch._replace(unlabelled=batch.part(slice(1))) if ssel.Recipe(method=name).adapts else batch
        memory = held_bytes(stepper, own) / erm_bytes
        ratios = [step_seconds(stepper, own) / step_seconds(erm, batch) for _ in range(PAIRS)]
        rows.append({"method": name, "x time": median(ratios), "x memory": memory})
    print_table(f"Methods against ERM, on {hardware.describe()['device']}", rows)


if __name__ == "__main__":
    methods(sys.argv[1:] or METHODS)
