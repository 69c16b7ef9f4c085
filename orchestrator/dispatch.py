"""Hands out the legs that can run now, and tidies up after a bracket. It keeps no state worth saving."""

from collections import Counter
from itertools import groupby
from operator import itemgetter

from orchestrator.grid import BracketState, Grid

RESTARTS = 3  # of one trial in one command, after its process died


class Dispatcher:
    def __init__(self, grid: Grid, keep_all_models: bool) -> None:
        self.grid, self.keep_all_models = grid, keep_all_models
        self.running: dict[str, BracketState] = {}  # by trial
        self.deaths: Counter[str] = Counter()
        for state in grid.brackets:
            self._forget_failures(state)
        self.open = list(grid.brackets)
        for state in grid.brackets:
            self._close_if_done(state)
        self.plan_waves(slots=1)

    def next_leg(self) -> tuple[str, int] | None:
        """A trial and the epoch to reach.

        Brackets go in waves of one per slot, short legs first. So a wave's long legs run side by side,
        and few checkpoints wait on disk.
        """
        for _, wave in groupby(self.open, self._waves.__getitem__):
            legs = [
                (trial.verdict.until_epoch, trial.id, state)
                for state in wave
                for trial in state.trials
                if trial.verdict.until_epoch and trial.id not in self.running
            ]
            if legs:
                until_epoch, trial_id, state = min(legs, key=itemgetter(0))
                self.running[trial_id] = state
                return trial_id, until_epoch
        return None

    def plan_waves(self, slots: int) -> None:
        self._waves = {state: number // slots for number, state in enumerate(self.open)}

    def refresh(self) -> None:
        for state in set(self.running.values()):
            state.refresh()

    def leg_ended(self, trial_id: str, error: str | None = None, traceback: str = "") -> None:
        state, folder = self.running.pop(trial_id), self.grid.folder.trial(trial_id)
        if error is not None:
            folder.write(folder.read().model_copy(update={"error": error}))
            folder.traceback.write_text(traceback, encoding="utf-8", errors="backslashreplace")
        state.refresh()
        self._close_if_done(state)

    def leg_died(self, trial_id: str, traceback: str) -> None:
        self.deaths[trial_id] += 1
        if self.deaths[trial_id] <= RESTARTS:
            self.leg_ended(trial_id)
        else:
            error = f"Its process died {self.deaths[trial_id]} times, most likely for lack of memory."
            self.leg_ended(trial_id, error, traceback)

    def _forget_failures(self, state: BracketState) -> None:
        for trial in [trial for trial in state.trials if trial.record.error is not None]:
            folder = self.grid.folder.trial(trial.id)
            folder.write(trial.record.model_copy(update={"error": None}))
            folder.traceback.unlink(missing_ok=True)
            state.refresh()

    def _close_if_done(self, state: BracketState) -> None:
        # Pruned checkpoints stay until now, in case the bracket must fall back on them.
        if not state.is_closed or state in self.running.values():
            return
        for trial in state.trials:
            folder = self.grid.folder.trial(trial.id)
            if trial.verdict.selected and not (folder.model.exists() or folder.keep_model.exists()):
                # It lost in a wider search, and its model went. A selected trial must have one.
                folder.write(trial.record.model_copy(update={"scores": {}}))
                state.refresh()
                self._close_if_done(state)
                return
        self.open.remove(state)
        for trial in state.trials:
            folder = self.grid.folder.trial(trial.id)
            if trial.verdict.status != "failed":
                folder.checkpoint.unlink(missing_ok=True)
            if trial.verdict.selected or (self.keep_all_models and folder.model.exists()):
                folder.keep_model.touch()
            elif not folder.keep_model.exists():
                folder.model.unlink(missing_ok=True)
