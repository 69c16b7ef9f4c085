"""A training under way: its steps, its validation, and what methods may ask of it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ssel import workers
from ssel.batch import TrainingBatches
from ssel.checkpoint import Progress
from ssel.domain import Domain
from ssel.evaluate import Evaluation, evaluate
from ssel.functional import batch_norms
from ssel.optimizer import schedule
from ssel.sampling import Stream, generator
from ssel.step import Stepper

TRACE_POINTS = 200
BATCH_NORM_STEPS = 20


class Training:
    """This is the `Run` that hooks are handed."""

    def __init__(
        self, stepper: Stepper, batches: TrainingBatches, validation: Mapping[str, Domain], total_steps: int
    ) -> None:
        self.stepper, self.batches, self.validation = stepper, batches, validation
        self.model, self.network = stepper.model, stepper.model.network
        self.total_steps, self.steps_done, self.pool = total_steps, 0, batches.pool

    def train(
        self, steps: range, progress: Progress, on_step: Callable[[float], None] | None
    ) -> dict[str, float]:
        """The mean of each loss."""
        started, total = time.perf_counter(), self.total_steps
        self.stepper.enter_training()
        self._between_steps(steps.start)
        for method in self.model.methods:
            method.before_epoch(self)
        losses, traced = [], []
        size = self.batches.config.size_in(len(progress.history), self.batches.image_size)
        for step, batch in zip(steps, self.batches.over(steps, size), strict=True):
            stepped = self.stepper(batch, schedule(self.batches.config, step, total))
            losses.append(stepped.losses)
            progress.images += len(batch.labels) * workers.count()
            if stepped.traced and (step + 1) * TRACE_POINTS // total > step * TRACE_POINTS // total:
                traced.append((step + 1, stepped.traced))
            self._between_steps(step + 1)
            if on_step:
                on_step((step + 1 - steps.start) / len(steps))
        # For most recipes, this is the epoch's first wait for the device.
        means = {
            name: workers.mean(torch.stack([own[name] for own in losses]).mean()).item() for name in losses[0]
        }
        progress.train_seconds.append(time.perf_counter() - started)
        progress.trace += [{"step": step} | numbered(values) for step, values in traced]
        # Batch norm's statistics are each worker's own until here, also inside a method's averages.
        workers.average_in_place(self.network.buffers())
        workers.average_in_place(
            own
            for own in self.model.method_state.state_dict(keep_vars=True).values()
            if not isinstance(own, torch.nn.Parameter)
        )
        return means

    def _between_steps(self, steps_done: int) -> None:
        self.steps_done = steps_done
        for method in self.model.methods:
            method.between_steps(self)

    def scores(self, results: Mapping[str, Evaluation]) -> dict[str, float]:
        """Every domain counts the same, whatever its size."""
        scores = {"val_acc": fmean(r.accuracy for r in results.values()), "val_loss": _mean_loss(results)}
        scores |= {f"val_acc_{name}": result.accuracy for name, result in results.items()}
        if (metric := self.batches.config.select_by) != "accuracy":
            scores["val_score"] = fmean(result.score(metric) for result in results.values())
        by_head = list(zip(*(result.head_accuracies for result in results.values()), strict=True))
        if len(by_head) > 1:
            scores |= {f"head_acc_{head}": fmean(accuracies) for head, accuracies in enumerate(by_head, 1)}
        for name, vote in self.network.predictor.readouts().items():
            scores[readout_column(name)] = fmean(result.voted(vote).accuracy for result in results.values())
        return scores

    def validate(self, feature_count: int = 0) -> dict[str, Evaluation]:
        size, hardware = self.batches.image_size, self.stepper.hardware
        return {
            name: evaluate(self.network, own, size, hardware, feature_count)
            for name, own in self.validation.items()
        }

    @contextmanager
    def tested_weights(self) -> Iterator[None]:
        """Inside, the network has the weights that a method wants tested, such as an average."""
        owner = self.model.owner("set_weights")
        if not owner or (owner.tests_last_epoch and self.steps_done < self.total_steps):
            yield
            return
        live = copy_of_weights(self.network)
        owner.set_weights(self)
        yield
        self.network.load_state_dict(live)

    def score_on(self, domain: Domain) -> float:
        seen = evaluate(self.network, domain, self.batches.image_size, self.stepper.hardware)
        return seen.score(self.batches.config.select_by)

    def sweep(self, *, unlabelled: bool = False) -> Evaluation:
        workers.average_in_place(self.network.buffers())
        batches = (unlabelled and self.batches.unlabelled) or self.batches
        parts = [
            vars(evaluate(self.network, own, batches.image_size, batches.hardware, len(own))).values()
            for own in batches.domains
        ]
        self.stepper.enter_training()
        return Evaluation(*map(torch.cat, zip(*parts, strict=True)))

    def generator(self) -> np.random.Generator:
        return generator(self.batches.seed, Stream.METHOD, self.steps_done, 0)

    def reset_optimizer(self) -> None:
        self.stepper.optimizer.reset()

    def train_encoder(self, on: bool) -> None:
        self.stepper.train_encoder(on)

    def validation_loss(self) -> float:
        workers.average_in_place(self.network.buffers())
        loss = _mean_loss(self.validate())
        self.stepper.enter_training()
        return loss

    @torch.no_grad()
    def recompute_batch_norm(self) -> None:
        """Averaged weights have other activations than any of those that were averaged."""
        self.stepper.enter_training()
        momenta = {norm: norm.momentum for norm in batch_norms(self.network) if norm.training}
        steps = range(min(BATCH_NORM_STEPS, self.total_steps) if momenta else 0)
        for count, batch in enumerate(self.batches.over(steps), 1):
            for norm in momenta:
                norm.momentum = 1 / count
            self.network.run(batch.inputs, self.stepper.hardware)
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        workers.average_in_place(self.network.buffers())


def _mean_loss(results: Mapping[str, Evaluation]) -> float:
    return sum(cross_entropy(own.logits, own.labels).item() for own in results.values()) / len(results)


def readout_column(name: str) -> str:
    return f"readout_acc_{name}"


def copy_of_weights(network: torch.nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


def numbered(values: Mapping[str, Tensor]) -> dict[str, float]:
    """A vector gives a column for each entry, counted from 1."""
    columns = {name: value.item() for name, value in values.items() if value.ndim == 0}
    for name, vector in values.items():
        columns |= (
            {f"{name}_{number}": own for number, own in enumerate(vector.tolist(), 1)} if vector.ndim else {}
        )
    return columns
