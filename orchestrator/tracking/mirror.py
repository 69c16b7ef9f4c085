"""Keeps W&B in step with a run's records: while the run is live, or later through `ssel sync`."""

import json
import os
import queue
import shlex
import shutil
import sys
import threading
import traceback
from collections.abc import Iterable

import psutil
from filelock import FileLock

from orchestrator.console import say
from orchestrator.progress import progress
from orchestrator.state.claim import claimed
from orchestrator.state.grid import BracketState, Grid, TrialState
from orchestrator.state.records import RunFolder, write_text
from orchestrator.storage import StorageError, location
from orchestrator.tracking.process import wandb_parent
from orchestrator.tracking.wandb_runs import Mode, TrialRun, is_logged_in, outcome, run_id, wandb
from ssel.errors import InputError

SERVER_ERRORS = (wandb.Error, TimeoutError)

Changes = queue.SimpleQueue[int | None]  # brackets by number, then None when the run has ended


class UploadError(OSError):
    """The W&B server did not take a run or a workspace."""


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
        return path.exists() and path.read_bytes().decode() in receipts

    def _remove_offline_run(self, trial: TrialState) -> None:
        for outdated in wandb_parent(self.grid).glob(f"wandb/offline-run-*-{run_id(self.grid, trial)}"):
            shutil.rmtree(outdated)


def _alone(grid: Grid) -> FileLock:
    """A killed driver's mirror may still be on its last pass."""
    return FileLock(wandb_parent(grid) / "wandb" / ".lock")


def require_login() -> None:
    try:
        if not is_logged_in():
            raise InputError(
                "W&B is not logged in, or is set to offline. Run `wandb login` or set WANDB_API_KEY."
            )
    except wandb.Error as error:
        raise InputError(f"W&B cannot use its key: {error}") from error


def upload(folder: RunFolder) -> None:
    grid = Grid(folder, folder.read())
    require_login()
    mirror = Mirror(grid, "online")
    with claimed(folder.path), _alone(grid), progress("Uploading") as report:
        for done, state in enumerate(grid.brackets, 1):
            try:
                mirror.update(state, is_last=True)
            except SERVER_ERRORS as error:
                raise UploadError(
                    f"W&B did not take the upload: {error} The same command resumes."
                ) from error
            report(done / len(grid.brackets), f"{done} of {len(grid.brackets)} brackets")
    say(f"W&B: project {grid.run.wandb['project']} is up to date.")


def follow(grid: Grid, changes: Changes, offline_because: str | None) -> str:
    """Returns a line for the user."""
    if offline_because is None and is_logged_in():
        _follow(Mirror(grid, "online"), changes)
        return f"W&B: logged to project {grid.run.wandb['project']}."
    _follow(Mirror(grid, "offline"), changes)
    later = f"`ssel sync {shlex.quote(str(grid.folder.path))}` uploads the runs."
    if offline_because is None:
        return f"W&B is offline. After `wandb login`, {later}"
    return f"W&B went offline ({offline_because}). {later}"


def _follow(mirror: Mirror, changes: Changes) -> None:
    brackets = mirror.grid.brackets
    unended = set(range(len(brackets)))

    def update(numbers: Iterable[int | None], *, is_last: bool) -> None:
        for number in sorted(unended.intersection(numbers)):
            try:
                brackets[number].refresh()
                mirror.update(brackets[number], is_last=is_last)
            except StorageError:
                if is_last:
                    raise
                continue
            if brackets[number].is_closed:
                unended.remove(number)

    update(unended, is_last=False)
    while None not in (told := {changes.get(), *(changes.get() for _ in range(changes.qsize()))}):
        update(told, is_last=False)
    update(unended, is_last=True)


def _main(folder: str, offline_because: str | None = None) -> None:
    changes: Changes = queue.SimpleQueue()
    environment, run_folder = dict(os.environ), RunFolder(location(folder))

    def listen_to_driver() -> None:
        # Unbuffered, since a thread that waits inside a buffer would hold up the exit.
        for line in open(sys.stdin.fileno(), "rb", buffering=0, closefd=False):  # noqa: SIM115
            changes.put(int(line))
        changes.put(None)

    threading.Thread(target=listen_to_driver, daemon=True).start()
    try:
        with _alone(grid := Grid(run_folder, run_folder.read())):
            print(follow(grid, changes, offline_because), flush=True)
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
