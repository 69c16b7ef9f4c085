"""Which trial of a run is exported. Nothing here reads or shows a held-out score."""

from orchestrator.console import aligned
from orchestrator.state.grid import Grid, TrialState
from ssel.errors import InputError, unknown

MOST_LISTED = 40


def choose_trial(grid: Grid, wanted: str | None) -> TrialState:
    if wanted is None:
        trials = [trial for trial in grid.trials() if trial.verdict.selected]
        if not trials:
            raise InputError(f"{grid.folder.path} has no selected trial yet: {grid.counts()}.")
    elif not (trials := [trial for trial in grid.trials() if trial.id.startswith(wanted)]):
        error = unknown("trial", wanted, [trial.id for trial in grid.trials()])
        raise InputError(f"{error} The ids of the run's current experiment are in its results.csv.")
    if len(trials) > 1:
        found = (
            f"The run selected {len(trials)} trials" if wanted is None else f"Several ids start with {wanted}"
        )
        raise InputError("\n".join([f"{found}. Name one with --trial:", *_listing(trials)]))
    (trial,) = trials
    if not trial.record.is_finished:
        raise InputError(f"Trial {trial.id} has no model, since its status is {trial.verdict.status}.")
    if not grid.folder.trial(trial.id).model.is_file():
        raise InputError(
            f"The model of trial {trial.id} is not in the run folder. Only selected trials keep theirs, "
            "unless the experiment sets keep_models: all."
        )
    return trial


def _listing(trials: list[TrialState]) -> list[str]:
    rows = [
        [f"{trial.id}  {trial}", "" if trial.record.val_acc is None else f"{trial.record.val_acc:.1%}"]
        for trial in trials[:MOST_LISTED]
    ]
    rest = [f"and {len(trials) - MOST_LISTED} more in results.csv"] * (len(trials) > MOST_LISTED)
    return aligned(["trial", "source validation"], rows) + rest
