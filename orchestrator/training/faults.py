"""Whose fault it is when a leg ends badly, and when to give up."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from orchestrator.state.grid import TrialState, cause

RESTARTS = 3  # of one trial, with no epoch gained in between
FEWEST_COMMON, MOST_COMMON = 3, 30  # failures in a row that show a common fault


@dataclass
class _Streak:
    epochs: int
    lost_nodes: int  # before it began
    deaths: int = 0


class Restarts:
    """Each node that the cluster loses buys a trial one more restart, so pre-emption uses none up."""

    def __init__(self) -> None:
        self.streaks: dict[str, _Streak] = {}

    def may_restart(self, trial_id: str, epochs: int, lost_nodes: int) -> bool:
        """Ray may tell of a lost node before or after the deaths that it causes."""
        streak = self.streaks.get(trial_id)
        if not streak or streak.epochs < epochs:
            streak = self.streaks[trial_id] = _Streak(epochs, lost_nodes)
        streak.deaths += 1
        return streak.deaths - (lost_nodes - streak.lost_nodes) <= RESTARTS


class CommonFault:
    """Failures in a row with one cause. It is common once each held-out domain and each recipe has had it."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.reason, self.count = "", 0
        self.met: set[Hashable] = set()

    def add(self, trial: TrialState, reason: str) -> None:
        if cause(reason) != cause(self.reason):
            self.clear()
        self.reason, self.count = reason, self.count + 1
        self.met |= _traits(trial)

    @property
    def is_suspected(self) -> bool:
        return self.count >= FEWEST_COMMON

    def novelty(self, trial: TrialState) -> int:
        """A trial unlike those that failed tells soonest whether the fault is common."""
        return len(_traits(trial) - self.met)

    def is_shown(self, unfinished: Iterable[TrialState]) -> bool:
        if not self.is_suspected:
            return False
        # In a wide search every trial is a recipe of its own, and then its table row stands for it.
        untried = {trait for trial in unfinished for trait in _traits(trial)} - self.met
        return not untried or (self.count >= MOST_COMMON and all(kind == "params" for kind, *_ in untried))


def _traits(trial: TrialState) -> set[tuple[str, ...]]:
    bracket = trial.bracket
    return {
        ("target", bracket.dataset, bracket.target),
        ("row", bracket.method),
        ("params", bracket.method, str(trial.planned.params)),
    }
