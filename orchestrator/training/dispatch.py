"""Hands out the legs that can run now, and tidies up after a bracket. It keeps no state worth saving."""

from collections.abc import Iterator
from itertools import groupby

from orchestrator.state.grid import BracketState, Grid, TrialState
from orchestrator.state.records import write_text
from orchestrator.storage import children, each
from orchestrator.training.faults import RESTARTS, CommonFault, Restarts


class Dispatcher:
    def __init__(self, grid: Grid, keep_all_models: bool) -> None:
        self.grid, self.keep_all_models = grid, keep_all_models
        self.running: dict[str, BracketState] = {}  # by trial
        self.changed: set[BracketState] = set()  # since someone last emptied this
        self.deaths, self.outside_faults, self.fault = Restarts(), Restarts(), CommonFault()
        self.stopped_because: str | None = None
        each(self._forget_attempts, grid.brackets, grid.folder.path)
        are_closed = each(self._tidy_if_done, grid.brackets, grid.folder.path)
        still_open = [
            state for state, is_closed in zip(grid.brackets, are_closed, strict=True) if not is_closed
        ]
        self.open = {state: place for place, state in enumerate(still_open)}

    def next_leg(self, slots: int) -> tuple[str, int] | None:
        """A trial and the epoch to reach.

        Brackets go in waves of one per slot, short legs first. So a wave's long legs run side by side,
        and few checkpoints wait on disk.
        """
        is_probing = self.fault.is_suspected
        for _, wave in groupby(self.open, lambda state: is_probing or self.open[state] // slots):
            legs = [
                (-self.fault.novelty(trial) * is_probing, trial.verdict.until_epoch, trial.id, state)
                for state in wave
                for trial in state.trainings
                if trial.verdict.until_epoch and trial.id not in self.running
            ]
            if legs:
                _, until_epoch, trial_id, state = min(legs, key=lambda leg: leg[:2])
                self.running[trial_id] = state
                return trial_id, until_epoch
        return None

    def refresh(self) -> None:
        each(self._refresh, set(self.running.values()), self.grid.folder.path)

    def leg_ended(self, trial_id: str, error: str | None = None, traceback: str = "") -> None:
        state, folder = self.running.pop(trial_id), self.grid.folder.trial(trial_id)
        if error is not None:
            write_text(folder.traceback, traceback)
            folder.write(folder.read().model_copy(update={"error": error, "epoch_share": 0}))
        self._refresh(state)
        self.changed.add(state)
        if self._tidy_if_done(state):
            del self.open[state]
        if error is not None:
            self.fault.add(next(trial for trial in state.trainings if trial.id == trial_id), error)
            if self.fault.is_shown(self._unfinished()) and self._can_give_up():
                self.stopped_because = f"Every trial fails the same way: {error}"

    def leg_died(self, trial_id: str, how: str, traceback: str, lost_nodes: int = 0) -> None:
        if self.deaths.may_restart(trial_id, self._epochs(trial_id), lost_nodes):
            self.leg_ended(trial_id)
        else:
            self.leg_ended(trial_id, f"Its process died {RESTARTS + 1} times in one epoch. {how}", traceback)

    def surroundings_failed(self, trial_id: str, reason: str) -> None:
        """A disk, a bucket or a node. Failing the trial would hand its place to a worse candidate."""
        if not self.outside_faults.may_restart(trial_id, self._epochs(trial_id), 0):
            raise OSError(reason)
        self.leg_ended(trial_id)

    def _epochs(self, trial_id: str) -> int:
        return len(self.grid.folder.trial(trial_id).read().val_curve)

    def _can_give_up(self) -> bool:
        """A finished trial is selected only once its rivals have ended, even if all that they do is fail."""
        is_waiting = any(trial.record.is_finished for state in self.open for trial in state.trials)
        return any(self._unfinished()) and not is_waiting

    def _unfinished(self) -> Iterator[TrialState]:
        return (
            trial
            for state in self.open
            for trial in state.trainings
            if trial.verdict.status in ("pending", "pruned")
        )

    def _refresh(self, state: BracketState) -> None:
        before = state.images_done
        state.refresh()
        if state.images_done != before:
            self.changed.add(state)
            self.fault.clear()

    def _forget_attempts(self, state: BracketState) -> None:
        for trial in [
            own for own in state.trainings if own.record.error is not None or own.record.epoch_share
        ]:
            folder = self.grid.folder.trial(trial.id)
            folder.write(trial.record.model_copy(update={"error": None, "epoch_share": 0}))
            folder.traceback.unlink(missing_ok=True)
            state.refresh()

    def _tidy_if_done(self, state: BracketState) -> bool:
        # Pruned checkpoints stay until now, in case the bracket must fall back on them.
        if not state.is_closed or state in self.running.values():
            return False
        folders = [self.grid.folder.trial(trial.id) for trial in state.trainings]
        listings = [children(folder.path) for folder in folders]
        for trial, folder, files in zip(state.trainings, folders, listings, strict=True):
            if trial.verdict.selected and not files.keys() & {folder.model.name, folder.keep_model.name}:
                # It lost in a wider search, and its model went. A selected trial must have one.
                folder.write(trial.record.model_copy(update={"scores": {}, "tested_epoch": None}))
                state.refresh()
                return self._tidy_if_done(state)
        for trial, folder, files in zip(state.trainings, folders, listings, strict=True):
            if folder.checkpoint.name in files and trial.verdict.status != "failed":
                folder.checkpoint.unlink(missing_ok=True)
            if folder.model.name in files and folder.keep_model.name not in files:
                if trial.verdict.selected or self.keep_all_models:
                    write_text(folder.keep_model, "")
                else:
                    folder.model.unlink(missing_ok=True)
        return True
