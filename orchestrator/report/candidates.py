"""The candidates of a search: their settings, and a score that the pruned ones have too."""

from typing import NamedTuple

from orchestrator.report.study import ACCURACY, Measure, Result, Study, method_names
from orchestrator.state.records import Bracket, PlannedTrial, RunRecord


class Yardstick(NamedTuple):
    measure: Measure
    title: str
    caveat: str


def yardstick(study: Study) -> Yardstick:
    """Only survivors have a held-out score, and they are a biased sample of their setting."""
    trials = [result.trial for row in study.trained for result in row.results]
    pruned = [trial.bracket for trial in trials if trial.verdict.status == "pruned"]
    if not pruned:
        return Yardstick(ACCURACY, f"{study.scored_on.capitalize()} accuracy (%)", "")
    if not (cuts := [bracket.rungs[0].epoch for bracket in pruned if bracket.rungs]):
        caveat = "Only each winner was scored on the held-out domain, so this shows what selection read."
        return Yardstick(lambda result: result.values["selection_score"], "Selection score (%)", caveat)
    epoch = min(cuts)

    def until_first_cut(result: Result) -> float | None:
        curve = result.trial.record.val_curve
        return max(curve[:epoch]) if len(curve) >= epoch else None

    caveat = (
        f"Pruned candidates have no held-out score, so this shows source validation by epoch {epoch}, which "
        "all of them reach. For held-out accuracy, run with asha=false."
    )
    return Yardstick(until_first_cut, f"Source validation by epoch {epoch} (%)", caveat)


def setting_of(result: Result) -> str:
    return ", ".join(
        f"{key.rpartition('.')[2]}={f'{value:.3g}' if isinstance(value, float) else value}"
        for key, value in result.trial.searched.items()
    )


def head_count(run: RunRecord, bracket: Bracket, planned: PlannedTrial) -> int:
    """Known before the trial has begun. 0 for a method without SSEL."""
    usual = run.experiment.get("ssel", {}).get("heads", 0)
    return planned.params.get("ssel.heads", usual) if "ssel" in method_names(bracket.method) else 0
