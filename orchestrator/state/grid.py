"""The state of a run's grid, derived from its records alone."""

import math
import re
import time
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, get_args

from orchestrator.grouping import grouped
from orchestrator.state.asha import Status, Verdict
from orchestrator.state.records import Bracket, PlannedTrial, RunFolder, RunRecord, TrialRecord
from orchestrator.state.selection import select
from orchestrator.storage import each

SHORTEST_PACE_S = 30  # two reports from each trial


@dataclass(frozen=True)
class TrialState:
    bracket: Bracket
    planned: PlannedTrial
    record: TrialRecord
    verdict: Verdict
    inner: tuple["TrialState", ...] = ()

    @property
    def error(self) -> str | None:
        return next(filter(None, (own.record.error for own in (self, *self.inner))), None)

    @property
    def id(self) -> str:
        return self.planned.id

    @property
    def searched(self) -> dict[str, Any]:
        """Its values, less those that its row names."""
        named = re.findall(r"[( ]([\w.]+)=", self.bracket.method)
        return {key: value for key, value in self.planned.params.items() if key not in named}

    def __str__(self) -> str:
        bracket, searched = self.bracket, [f"{key}={value}" for key, value in self.searched.items()]
        return " ".join(
            [
                f"{bracket.dataset}/{bracket.target}".removesuffix("/"),
                bracket.method,
                *searched,
                f"seed {bracket.seed}",
            ]
        )


def cause(reason: str) -> str:
    """Without the epoch, the sizes and the trial's folder."""
    return re.sub(r"\b[0-9a-f]{16}\b|\d+(\.\d+)?", "#", reason)


class BracketState:
    def __init__(self, folder: RunFolder, bracket: Bracket) -> None:
        self.folder, self.bracket = folder, bracket
        self.refresh()

    def refresh(self) -> None:
        bracket = self.bracket
        records = [self.folder.trial(planned.id).read() for planned in bracket.trials]
        inner = [[self.folder.trial(own).read() for own in planned.inner] for planned in bracket.trials]
        decision = select(bracket, records, inner)
        self.trials: list[TrialState] = []
        self.trainings: list[TrialState] = []  # with the inner ones
        for planned, record, verdict, own, verdicts in zip(
            bracket.trials, records, decision.verdicts, inner, decision.inner_verdicts, strict=True
        ):
            steps = tuple(
                TrialState(bracket, planned.model_copy(update={"id": name}), inner_record, inner_verdict)
                for name, inner_record, inner_verdict in zip(planned.inner, own, verdicts, strict=True)
            )
            self.trials.append(TrialState(bracket, planned, record, verdict, steps))
            self.trainings += [*steps, self.trials[-1]]
        self.is_closed = all(trial.verdict.status != "pending" for trial in self.trainings)
        self.images_done = bracket.epoch_images * sum(len(own.record.val_curve) for own in self.trainings)
        self.images_left = 0 if self.is_closed else bracket.epoch_images * decision.epochs_left
        under_way = bracket.epoch_images * sum(own.record.epoch_share for own in self.trainings)
        self.images_under_way = min(under_way, self.images_left)


class Grid:
    def __init__(self, folder: RunFolder, run: RunRecord) -> None:
        self.folder, self.run = folder, run
        self.brackets = each(lambda bracket: BracketState(folder, bracket), run.brackets, folder.path)

    def trials(self) -> Iterator[TrialState]:
        return (trial for bracket in self.brackets for trial in bracket.trials)

    @property
    def images_done(self) -> int:
        return sum(bracket.images_done for bracket in self.brackets)

    @property
    def images_left(self) -> int:
        return sum(bracket.images_left for bracket in self.brackets)

    @property
    def images_under_way(self) -> float:
        """Of `images_left`. They are trained again if the command stops."""
        return sum(bracket.images_under_way for bracket in self.brackets)

    @property
    def is_closed(self) -> bool:
        return all(bracket.is_closed for bracket in self.brackets)

    @property
    def share_done(self) -> float:
        left = self.images_left
        return 1 - left / (self.images_done + left) if left else 1.0

    @property
    def live_share_done(self) -> float:
        return self.share_done + self.images_under_way / (self.images_done + self.images_left or 1)

    def counts(self, running: Container[str] = ()) -> str:
        counts = Counter(
            "running" if trial.id in running else trial.verdict.status for trial in self.trials()
        )
        return ", ".join(
            f"{counts[status]} {status}" for status in ("running", *get_args(Status)) if counts[status]
        )

    def failures(self) -> list[list[TrialState]]:
        """The failed trials, by cause."""
        failed = (trial for trial in self.trials() if trial.verdict.status == "failed")
        return list(grouped(failed, lambda trial: cause(trial.error or "")).values())

    def start_pace(self) -> bool:
        """True once, at a command's first progress. What came before is mostly the workers' start-up."""
        reached = self.images_done + self.images_under_way
        if self.run.started or reached <= self.run.images_at_start:
            return False
        self.run.started, self.run.images_at_start = time.time(), math.ceil(reached)
        return True

    def time_left(self) -> str:
        """From the pace of the running command, so it follows a cluster that grows or shrinks."""
        under_way = self.images_under_way
        done, left = self.images_done + under_way - self.run.images_at_start, self.images_left - under_way
        seconds = time.time() - self.run.started if self.run.started else 0
        if done <= 0 or seconds < SHORTEST_PACE_S:
            return "time left not known yet"
        return f"{timedelta(seconds=round(left * seconds / done))} left"
