"""Times a few real steps of a recipe."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from ssel.checkpoint import Progress
from ssel.domain import Domain
from ssel.frozen import FrozenEncoder
from ssel.hardware import Hardware
from ssel.loop import Fit, fit
from ssel.recipe import Recipe

TIMED_EPOCHS = 3
HARMLESS_LR = 1e-6  # a recipe that diverges can still be timed


@dataclass(frozen=True)
class Timing:
    step_s: float
    evaluation_s: float  # per image
    feature_s: float  # per image, for a frozen encoder
    epoch_s: float  # the checkpoint and the rest of an epoch's fixed cost
    leg_s: float  # building a model and loading its checkpoint
    warm_up_s: float  # what a process's first steps cost on top
    model_bytes: int
    device_bytes: int  # the peak on a GPU
    card_bytes: int


def time_recipe(recipe: Recipe, sources: Mapping[str, Domain], hardware: Hardware, budget_s: float) -> Timing:
    """`sources` may be small samples. Takes about `budget_s` after warming up, and at least three steps."""
    hardware.tune_process()
    feature_s, started = 0.0, time.perf_counter()
    if recipe.train.freeze_encoder:
        encoder, first = FrozenEncoder(recipe.encoder_choice, hardware), next(iter(sources.values()))
        encoder.features(first.take(slice(8)))
        embedding_started = time.perf_counter()
        sources = encoder.embed_all(sources)
        feature_s = (time.perf_counter() - embedding_started) / sum(map(len, sources.values()))
        started = time.perf_counter()

    def run(epochs: int, steps: int, checkpoint: Path) -> tuple[Fit, list[tuple[float, float]]]:
        """Also each epoch's seconds: in all, and in steps."""
        marks = [(time.perf_counter(), 0.0)]

        def mark(progress: Progress) -> None:
            marks.append((time.perf_counter(), sum(progress.train_seconds)))

        changed = recipe.with_train(
            epochs=epochs, steps_per_epoch=steps, lr=HARMLESS_LR, encoder_lr=None, subset=None
        )
        target = next(iter(sources.values())) if recipe.adapts else None
        result = fit(
            sources, changed, hardware=hardware, checkpoint=checkpoint, unlabelled=target, on_epoch=mark
        )
        return result, [(end[0] - start[0], end[1] - start[1]) for start, end in pairwise(marks)]

    with TemporaryDirectory() as folder:
        _, warming = run(2, 1, Path(folder, "warm"))
        warm_up_s = time.perf_counter() - started - 2 * warming[1][0]
        if hardware.is_gpu:
            # cuDNN's search for the fastest kernels briefly takes whatever memory is free.
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(hardware.device)
        steps = math.ceil(budget_s / TIMED_EPOCHS / warming[1][1])
        _, epochs = run(TIMED_EPOCHS, steps, Path(folder, "timed"))
        resumed = time.perf_counter()
        result, _ = run(TIMED_EPOCHS, steps, Path(folder, "timed"))
        leg_s = time.perf_counter() - resumed

    # Twice, since the first pass meets new batch shapes. The sample is repeated to fill a GPU's batches.
    largest = max(sources.values(), key=len)
    repeated = largest.take(np.arange(steps * recipe.train.batch_size).clip(max=4095) % len(largest))
    for _ in range(2):
        evaluated = time.perf_counter()
        result.evaluate(repeated)
    evaluation_s = (time.perf_counter() - evaluated) / len(repeated)

    validated = sum(map(len, result.validation.values()))
    between_epochs_s = median(total - in_steps for total, in_steps in epochs[1:])
    return Timing(
        step_s=median(in_steps for _, in_steps in epochs) / steps,
        evaluation_s=evaluation_s,
        feature_s=feature_s,
        epoch_s=max(between_epochs_s - validated * evaluation_s, 0),
        leg_s=leg_s,
        warm_up_s=max(warm_up_s, 0),
        model_bytes=sum(tensor.nbytes for tensor in result.network.state_dict().values()),
        device_bytes=torch.cuda.max_memory_reserved(hardware.device) if hardware.is_gpu else 0,
        card_bytes=hardware.device_memory()[1],
    )
