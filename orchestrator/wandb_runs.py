"""How one trial's records look as a W&B run."""

import os
from statistics import fmean
from typing import Any, Literal

from orchestrator.grid import Grid, TrialState
from orchestrator.records import TrialFolder, read_numbers
from orchestrator.tracking import wandb_parent

# Read when wandb is imported and by its service process.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("WANDB_SILENT", "true")

import wandb

Mode = Literal["online", "offline"]

SERVER_TIMEOUT_S = 15
LONGEST_TAG = 64


def is_logged_in() -> bool:
    """Looks for a key as `wandb login` stores it, and asks no server."""
    return wandb.setup().settings.mode == "online" and wandb.login(verify=False, prompt=False)


class TrialRun:
    """One run per trial, under an id that lets a later command go on with it."""

    def __init__(self, grid: Grid, trial: TrialState, mode: Mode) -> None:
        bracket, self.folder = trial.bracket, grid.folder.trial(trial.id)
        labels = {key: getattr(bracket, key) for key in ("dataset", "target", "method", "seed")}
        settings = wandb.Settings(
            init_timeout=SERVER_TIMEOUT_S,
            finish_timeout=SERVER_TIMEOUT_S,
            finish_timeout_raises=True,
            console="off",
            disable_git=True,
            # These would describe the mirror's process, not the trial's, and they probe cloud metadata.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self.run = wandb.init(
            id=run_id(grid, trial),
            name=str(trial),
            project=grid.run.wandb["project"],
            entity=grid.run.wandb["entity"],
            group=f"{bracket.dataset}/{bracket.target}/{bracket.method}"[:128],
            tags=[f"{key}:{value}"[:LONGEST_TAG] for key, value in labels.items()],
            config=trial.record.settings | labels | {"trial": trial.id, "params": trial.planned.params},
            dir=wandb_parent(grid),
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=settings,
        )
        self.next_step = self.run.step

    def log_new_rows(self, epochs: int) -> None:
        for step, row in _rows_by_step(self.folder, epochs):
            if step >= self.next_step:
                self.run.log(row, step=step, commit=True)
                self.next_step = step + 1

    def finish(self, trial: TrialState) -> None:
        self.run.summary.update(outcome(trial))
        self.run.finish(exit_code=int(trial.verdict.status == "failed"))


def run_id(grid: Grid, trial: TrialState) -> str:
    return f"{trial.id}-{grid.run.uid}"


def outcome(trial: TrialState) -> dict[str, Any]:
    record = trial.record
    scores = [record.scores[own].test_acc for own in trial.bracket.scored_on if own in record.scores]
    return {
        "status": trial.verdict.status,
        "selected": trial.verdict.selected,
        "epochs": len(record.val_curve),
        "best_val_acc": record.val_acc,
        "test_acc": fmean(scores) if scores else None,
        "adaptation": trial.bracket.adaptation,
        "selection": trial.bracket.selection,
        "error": record.error,
    }


def _rows_by_step(folder: TrialFolder, epochs: int) -> list[tuple[int, dict[str, Any]]]:
    """The history's columns under their own names, and the trace's under `trace/`."""
    rows = {row["step"]: row for row in read_numbers(folder.history)[:epochs]}
    last_step = max(rows, default=0)
    for point in read_numbers(folder.trace):
        if (step := point.pop("step")) <= last_step:
            rows.setdefault(step, {}).update({f"trace/{name}": value for name, value in point.items()})
    return sorted(rows.items())
