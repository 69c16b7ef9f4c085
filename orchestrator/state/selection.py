"""The rules that choose a bracket's trial (Gulrajani and Lopez-Paz, 2021), as functions of its records."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from orchestrator.state.asha import Standing, Verdict, decide, epochs_left
from orchestrator.state.records import Bracket, PlannedTrial, Rule, TrialRecord

RULE_NAMES: dict[Rule, str] = {
    "source": "source validation",
    "leave_one_out": "leave-one-domain-out validation among the sources",
    "oracle": "a fifth of the held-out domain (oracle: it has read target labels)",
}


class Decision(NamedTuple):
    verdicts: list[Verdict]  # of the candidates
    inner_verdicts: list[list[Verdict]]  # of each candidate's inner trainings
    epochs_left: int


def select(
    bracket: Bracket, records: Sequence[TrialRecord], inner: Sequence[Sequence[TrialRecord]]
) -> Decision:
    if bracket.selection == "leave_one_out":
        return _leave_one_out(bracket.trials, records, inner)
    standings = [
        Standing(
            record.score_curve,
            planned.epochs,
            record.is_finished,
            record.error is not None,
            planned.warm_epochs,
            record.oracle_score if bracket.selection == "oracle" else record.score,
        )
        for planned, record in zip(bracket.trials, records, strict=True)
    ]
    return Decision(
        decide(bracket.rungs, standings), [[] for _ in records], epochs_left(bracket.rungs, standings)
    )


def best_inner_epoch(planned: PlannedTrial, inner: Sequence[TrialRecord]) -> tuple[float, int]:
    """The best mean over the left-out sources, and its earliest epoch."""
    means = [fmean(scores) for scores in zip(*(record.score_curve for record in inner), strict=True)]
    last = planned.epochs - 1
    first = last if planned.tests_last_epoch else min(planned.warm_epochs, last)  # a ramp may fill the run
    return (best := max(means[first:])), means.index(best, first) + 1


def _leave_one_out(
    trials: Sequence[PlannedTrial], records: Sequence[TrialRecord], inner: Sequence[Sequence[TrialRecord]]
) -> Decision:
    """Only the winner trains on all sources, and only up to its epoch."""
    failed = {
        n for n, record in enumerate(records) if any(own.error is not None for own in (record, *inner[n]))
    }

    def inner_verdict(number: int, record: TrialRecord) -> Verdict:
        if record.error is not None:
            return Verdict("failed")
        if len(record.val_curve) == trials[number].epochs:
            return Verdict("finished")
        return Verdict("pruned") if number in failed else Verdict("pending", trials[number].epochs)

    inner_verdicts = [[inner_verdict(number, record) for record in own] for number, own in enumerate(inner)]
    left = sum(
        verdict.until_epoch - len(record.val_curve)
        for verdicts, own in zip(inner_verdicts, inner, strict=True)
        for verdict, record in zip(verdicts, own, strict=True)
        if verdict.until_epoch
    )
    alive = [number for number in range(len(trials)) if number not in failed]
    best = {} if left else {number: best_inner_epoch(trials[number], inner[number]) for number in alive}
    winner = max(best, key=lambda number: best[number][0], default=None)

    def verdict(number: int) -> Verdict:
        if number in failed:
            return Verdict("failed")
        if records[number].is_finished:
            return Verdict("finished", selected=number == winner)
        if number == winner:
            return Verdict("pending", best[number][1])
        return Verdict("pending" if left else "pruned")

    verdicts = [verdict(number) for number in range(len(trials))]
    final = (
        trials[0].epochs
        if left
        else sum(
            own.until_epoch - len(record.val_curve)
            for own, record in zip(verdicts, records, strict=True)
            if own.until_epoch
        )
    )
    return Decision(verdicts, inner_verdicts, left + final)
