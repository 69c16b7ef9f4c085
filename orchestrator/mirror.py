"""Keeps W&B in step with a run's records: while the run is live, or later through `ssel sync`."""

import json
import os
import shlex
import shutil
import sys
import threading
import traceback
from pathlib import Path

import psutil

from orchestrator.console import say
from orchestrator.grid import BracketState, Grid, TrialState
from orchestrator.progress import progress
from orchestrator.records import RunFolder, write_text
from orchestrator.wandb_runs import Mode, TrialRun, is_logged_in, outcome, run_id, wandb
from ssel.errors import InputError

POLL_S = 2.0
SERVER_ERRORS = (wandb.Error, TimeoutError)


class UploadError(RuntimeError):
    """The W&B server did not take a run."""


class Mirror:
    def __init__(self, grid: Grid, mode: Mode) -> None:
        self.grid, self.mode = grid, mode
        self.open_runs: dict[str, TrialRun] = {}

    def update(self, state: BracketState, *, is_last: bool) -> None:
        """A run ends with its bracket, when it is known whether it was selected."""
        ends = state.is_closed or is_last
        # An offline run cannot be continued, so it is written whole.
        if self.mode == "offline" and not ends:
            return
        for trial in state.trials:
            has_begun = trial.record.val_curve or trial.record.error
            if not has_begun or (trial.id not in self.open_runs and self._is_mirrored(trial)):
                continue
            if trial.id not in self.open_runs:
                self._remove_offline_run(trial)
                self.open_runs[trial.id] = TrialRun(self.grid, trial, self.mode)
            self.open_runs[trial.id].log_new_rows(len(trial.record.val_curve))
            if ends:
                self.open_runs.pop(trial.id).finish(trial)
                write_text(self.grid.folder.trial(trial.id).mirrored, self._receipt(trial, self.mode))

    def _receipt(self, trial: TrialState, mode: Mode) -> str:
        return json.dumps({"mode": mode} | self.grid.run.wandb | outcome(trial))

    def _is_mirrored(self, trial: TrialState) -> bool:
        path = self.grid.folder.trial(trial.id).mirrored
        receipts = self._receipt(trial, "online"), self._receipt(trial, self.mode)
        return path.exists() and path.read_text() in receipts

    def _remove_offline_run(self, trial: TrialState) -> None:
        for outdated in self.grid.folder.path.glob(f"wandb/offline-run-*-{run_id(self.grid, trial)}"):
            shutil.rmtree(outdated)


def upload(folder: RunFolder) -> None:
    grid = Grid(folder, folder.read())
    try:
        if not is_logged_in():
            raise InputError(
                "W&B is not logged in, or is set to offline. Run `wandb login` or set WANDB_API_KEY."
            )
    except wandb.Error as error:
        raise InputError(f"W&B cannot use its key: {error}") from error
    mirror = Mirror(grid, "online")
    with folder.claimed(), progress("Uploading") as report:
        for done, state in enumerate(grid.brackets, 1):
            try:
                mirror.update(state, is_last=True)
            except SERVER_ERRORS as error:
                raise UploadError(
                    f"W&B did not take the upload: {error} The same command resumes."
                ) from error
            report(done / len(grid.brackets), f"{done} of {len(grid.brackets)} brackets")
    say(f"W&B: project {grid.run.wandb['project']} is up to date.")


def follow(folder: RunFolder, run_ended: threading.Event, offline_because: str | None) -> str:
    """Returns a line for the user."""
    grid = Grid(folder, folder.read())
    if offline_because is None and is_logged_in():
        _follow(Mirror(grid, "online"), run_ended)
        return f"W&B: logged to project {grid.run.wandb['project']}."
    _follow(Mirror(grid, "offline"), run_ended)
    later = f"`ssel sync {shlex.quote(str(folder.path))}` uploads the runs."
    if offline_because is None:
        return f"W&B is offline. After `wandb login`, {later}"
    return f"W&B went offline ({offline_because}). {later}"


def _follow(mirror: Mirror, run_ended: threading.Event) -> None:
    waiting = mirror.grid.brackets
    while waiting:
        is_last = run_ended.wait(POLL_S)
        for state in waiting:
            state.refresh()
            mirror.update(state, is_last=is_last)
        waiting = [] if is_last else [state for state in waiting if not state.is_closed]


def _main(folder: str, offline_because: str | None = None) -> None:
    run_ended, environment = threading.Event(), dict(os.environ)

    def wait_for_driver() -> None:
        os.read(sys.stdin.fileno(), 1)
        run_ended.set()

    threading.Thread(target=wait_for_driver, daemon=True).start()
    try:
        print(follow(RunFolder(Path(folder)), run_ended, offline_because), flush=True)
    except SERVER_ERRORS as error:
        if offline_because is not None:
            raise
        traceback.print_exc()
        # W&B's service process keeps the stuck runs' ids in use, so start afresh without it.
        for service in psutil.Process().children(recursive=True):
            service.kill()
        reason = str(error).partition("\n")[0][:200]
        os.execve(sys.executable, [*sys.orig_argv, reason], environment | {"WANDB_MODE": "offline"})


if __name__ == "__main__":
    _main(*sys.argv[1:])
