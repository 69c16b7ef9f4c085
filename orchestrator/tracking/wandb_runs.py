"""How one trial's records look as a W&B run."""

import os
from statistics import fmean
from typing import Any, Literal

from orchestrator.state.grid import Grid, TrialState
from orchestrator.state.records import Bracket, TrialFolder, read_numbers
from orchestrator.tracking.process import wandb_parent
from orchestrator.wording import slug

# Read when wandb is imported and by its service process.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("WANDB_SILENT", "true")

import wandb

Mode = Literal["online", "offline"]

SERVER_TIMEOUT_S = 15
LONGEST_TAG = 64
ENDINGS = ("finished", "pruned", "failed")


def is_logged_in() -> bool:
    """Looks for a key as `wandb login` stores it, and asks no server."""
    return wandb.setup().settings.mode == "online" and wandb.login(verify=False, prompt=False)


class TrialRun:
    """One run per trial, under an id that lets a later command go on with it."""

    def __init__(self, grid: Grid, trial: TrialState, mode: Mode) -> None:
        self.bracket = bracket = trial.bracket
        self.folder = grid.folder.trial(trial.id)
        labels = {key: getattr(bracket, key) for key in ("dataset", "target", "method", "seed")}
        candidate = " ".join([bracket.method, *(f"{key}={own}" for key, own in trial.planned.params.items())])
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
            config=trial.record.settings
            | labels
            | {"trial": trial.id, "params": trial.planned.params, "candidate": candidate},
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
                self.run.log(row | _weights_by_fold(self.bracket, row), step=step, commit=True)
                self.next_step = step + 1

    def finish(self, trial: TrialState) -> None:
        self.run.summary.update(outcome(trial) | _for_dashboard(trial))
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


def weight_key(bracket: Bracket, column: str) -> str:
    """A panel cannot choose among a workspace's runs, so each held-out domain has keys of its own."""
    return f"weights/{slug(bracket.dataset)}/{slug(bracket.target or 'none')}/{column}"


def result_key(bracket: Bracket, target: str) -> str:
    kind = "adapted" if bracket.adaptation else "held_out"
    return f"{kind}/{slug(bracket.dataset)}/{slug(bracket.column(target))}"


def _weights_by_fold(bracket: Bracket, row: dict[str, Any]) -> dict[str, Any]:
    traced = {
        name: own for name, own in row.items() if name.startswith(("trace/loss_weight_", "vote_weight_"))
    }
    return {weight_key(bracket, name.removeprefix("trace/")): own for name, own in traced.items()}


def _for_dashboard(trial: TrialState) -> dict[str, Any]:
    """Panels sum the first kind and average the second, so only a selected trial has a result."""
    ending = {f"progress/{own}": int(trial.verdict.status == own) for own in ENDINGS}
    scores = trial.record.scores if trial.verdict.selected else {}
    # A trial that has lost its place since it was last uploaded must lose its result too.
    return ending | {
        result_key(trial.bracket, target): scores[target].test_acc if scores else None
        for target in trial.bracket.scored_on
    }


def _rows_by_step(folder: TrialFolder, epochs: int) -> list[tuple[int, dict[str, Any]]]:
    """The history's columns under their own names, and the trace's under `trace/`."""
    rows = {row["step"]: row for row in read_numbers(folder.history)[:epochs]}
    last_step = max(rows, default=0)
    for point in read_numbers(folder.trace):
        if (step := point.pop("step")) <= last_step:
            rows.setdefault(step, {}).update({f"trace/{name}": value for name, value in point.items()})
    return sorted(rows.items())
