import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ssel.errors import require
from ssel.functional import flat_weights, load_flat_weights
from ssel.method import Method, Run
from ssel.network import Network, Pass


class Valley(NamedTuple):
    """In intervals."""

    start: int
    end: int  # the first that is left out
    threshold: float


class SWAD(Method):
    """Tests the mean of the weights of every step in the valley of the source-validation loss.

    This replaces the choice of an epoch, and batch norm's statistics are computed anew for it. The history
    shows the valley's steps. If the loss is still falling at the end, there is none, and the last interval
    is used. The paper trains with `train.schedule: constant` and `train.freeze_batch_norm: true`. The
    authors' handling of the window's edges is simplified.
    """

    name = "swad"
    paper = "Cha et al., SWAD: Domain Generalization by Seeking Flat Minima, 2021"
    tests_last_epoch = True

    @dataclass(frozen=True, kw_only=True)
    class Config:
        interval: float = 0.02  # the share of the run between two validations
        start_patience: int = 3  # the valley starts at a loss that is the least of this many from there on
        end_patience: int = 6  # it ends with this many in a row above the threshold
        tolerance: float = 0.3  # the threshold's excess over the loss at the start

        def __post_init__(self) -> None:
            require(0 < self.interval <= 1, "interval", self.interval, "above 0 and at most 1")
            require(0 <= self.tolerance < math.inf, "tolerance", self.tolerance, "0 or more")
            for name in ("start_patience", "end_patience"):
                require(1 <= getattr(self, name) <= 100, name, getattr(self, name), "from 1 to 100")

    config: Config
    losses: Tensor  # of each interval; -1 until it has ended
    current: Tensor  # the sum over this interval's steps
    # Before the valley, the latest intervals. In it, the sums of those that are in, and that may yet be out.
    held: Tensor

    def attach(self, network: Network) -> None:
        self.interval = max(self.step_at(self.config.interval), 1)
        weights = flat_weights(network)
        self.register_buffer("losses", torch.full([-(-self.shapes.steps // self.interval)], -1.0))
        self.register_buffer("current", torch.zeros_like(weights))
        self.register_buffer("held", weights.new_zeros(max(self.config.start_patience, 2), len(weights)))

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        self.current += flat_weights(network)
        return {}

    def between_steps(self, run: Run) -> None:
        number, steps = divmod(run.steps_done - 1, self.interval)
        is_due = run.steps_done and (steps + 1 == self.interval or run.steps_done == self.shapes.steps)
        if not is_due or self.losses[number] != -1:
            return
        before, average = self._valley(), self.current / (steps + 1)
        self.current.zero_()
        if before and before.end < number:
            self.losses[number] = math.inf  # the valley has ended, so nothing more needs validating
            return
        self.losses[number] = run.validation_loss()
        valley, patience = self._valley(), self.config.start_patience
        if before:
            self._add(number, average, valley or before)
            return
        self.held[number % patience] = average
        if valley:
            window = self.held.clone()
            self.held.zero_()
            for earlier in range(valley.start, number + 1):
                self._add(earlier, window[earlier % patience], valley)

    def _add(self, number: int, average: Tensor, valley: Valley) -> None:
        self.held[1] += average
        if number < valley.end and self.losses[number].item() <= valley.threshold:
            self.held[0] += self.held[1]
            self.held[1] = 0

    def _valley(self) -> Valley | None:
        return find_valley(
            [loss for loss in self.losses.tolist() if loss != -1],
            self.config,
            -(-self.shapes.warm_steps // self.interval),
        )

    def after_epoch(self, network: Network) -> dict[str, Tensor]:
        start, end, _ = self._valley() or (0, 0, 0)
        steps = torch.tensor([start, end]).mul(self.interval).clamp(max=self.shapes.steps)
        return {"swad_from_step": steps[0], "swad_to_step": steps[1]}

    def set_weights(self, run: Run) -> None:
        if valley := self._valley():
            total = self.held[0] + self.held[1] if valley.end == len(self.losses) else self.held[0]
            load_flat_weights(run.network, total / (valley.end - valley.start))
        else:
            load_flat_weights(run.network, self.held[(len(self.losses) - 1) % self.config.start_patience])
        run.recompute_batch_norm()


def find_valley(losses: Sequence[float], config: SWAD.Config, first: int = 0) -> Valley | None:
    rising, falling = config.start_patience, config.end_patience
    starts = (
        at for at in range(first, len(losses) - rising + 1) if losses[at] == min(losses[at : at + rising])
    )
    if (start := next(starts, None)) is None:
        return None
    threshold = (1 + config.tolerance) * fmean(losses[start : start + rising])
    ends = range(start + 1, len(losses) - falling + 1)
    end = next((at for at in ends if min(losses[at : at + falling]) > threshold), len(losses))
    return Valley(start, end, threshold)
