"""Ray Tune runs the dispatcher's legs. Each Tune trial is one leg, so none is ever stopped from outside."""

import gc
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.execution import class_cache
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from orchestrator.cluster.autoscaler import HEAD
from orchestrator.cluster.nodes import lost_nodes, release_abandoned_reservations
from orchestrator.training.dispatch import Dispatcher
from orchestrator.training.leg import WorkerLostError
from orchestrator.training.leg_actor import Assignment, LegActor
from orchestrator.training.placement import Placement

REFRESH_S = 1.0
# Tune keeps every trial in memory and scans them all at each step, so a long grid takes several Tuners.
FEWEST_LEGS_PER_TUNER, LEGS_PER_SLOT = 1500, 100

TUNE_ENVIRONMENT = {
    # The records are the state, so Tune's own logs, snapshots and graceful stop are only a cost.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new reporter prints a banner even at verbose=0
}


class _StoppedEarlyError(Exception):
    pass


class _Legs(Searcher):
    def __init__(self, dispatcher: Dispatcher, at_once: int) -> None:
        super().__init__()
        self.dispatcher, self.at_once = dispatcher, at_once
        self.left = max(FEWEST_LEGS_PER_TUNER, LEGS_PER_SLOT * at_once)

    def suggest(self, trial_id: str) -> Any:
        if not (self.dispatcher.open and self.left):
            return Searcher.FINISHED
        if len(self.dispatcher.running) < self.at_once and (leg := self.dispatcher.next_leg(self.at_once)):
            self.left -= 1
            return {"trial": leg[0], "until_epoch": leg[1]}
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Watcher` does this, since only a callback is told why a process died."""

    def save(self, checkpoint_path: str) -> None:
        """A new command gives a new Tuner what is left."""


class _Watcher(tune.Callback):
    def __init__(
        self, dispatcher: Dispatcher, assignment: Assignment, on_progress: Callable[[], None]
    ) -> None:
        self.dispatcher, self.claim, self.on_progress = dispatcher, assignment.claim, on_progress
        self.due, self.has_teams = 0.0, assignment.placement.workers > 1
        self.error: Exception | None = None

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        result, trial_id = trial.last_result, trial.config["trial"]
        if "outside_fault" in result:
            self._tell(self.dispatcher.surroundings_failed, trial_id, result["outside_fault"])
        else:
            self._tell(self.dispatcher.leg_ended, trial_id, result.get("reason"), result.get("traceback", ""))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        how, traceback = _how(trial.get_pickled_error()), str(trial.get_error())
        self._tell(self.dispatcher.leg_died, trial.config["trial"], how, traceback, lost_nodes())

    def _tell(self, event: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self.error:
                self.claim.check()
                event(*arguments)
        except Exception as error:  # raised here, Tune would take it for the trial's
            self.error = error

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self.error:
            raise self.error
        if self.dispatcher.stopped_because:
            raise _StoppedEarlyError
        if time.monotonic() >= self.due:
            if self.has_teams:
                release_abandoned_reservations()
            self.dispatcher.refresh()
            self.on_progress()
            self.due = time.monotonic() + REFRESH_S

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles its callbacks for a restore that we never ask for.
        return tune.Callback, ()


def _how(error: Exception | None) -> str:
    cause = getattr(error, "cause", None)
    if isinstance(cause, BaseException) and not isinstance(cause, WorkerLostError):
        return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
    return (
        "The usual cause is a lack of memory: lower train.batch_size, or raise cpus for fewer trials at once."
    )


def sweep(dispatcher: Dispatcher, assignment: Assignment, on_progress: Callable[[], None]) -> None:
    placement = assignment.placement
    actor = tune.with_resources(tune.with_parameters(LegActor, assignment=assignment), _resources(placement))
    with (
        # With a custom searcher, Tune would show the autoscaler a single pending trial.
        patch.dict(os.environ, TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(placement.slots)}),
        # Tune would copy AWS keys into runtime_env, which Ray shows in clear. Without one, warm workers fit.
        patch.multiple(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()),
    ):
        while dispatcher.open and not dispatcher.stopped_because:
            tune_config = tune.TuneConfig(
                search_alg=_Legs(dispatcher, placement.slots),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            )
            run_config = tune.RunConfig(
                name="tune",
                storage_path=str(assignment.scratch),
                callbacks=[_Watcher(dispatcher, assignment, on_progress)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            )
            try:
                with suppress(_StoppedEarlyError):
                    tune.Tuner(actor, tune_config=tune_config, run_config=run_config).fit()
            finally:
                shutil.rmtree(assignment.scratch, ignore_errors=True)
            if dispatcher.open:
                gc.collect()  # Tune's trials are in cycles


def _resources(placement: Placement) -> tune.PlacementGroupFactory:
    if placement.workers == 1:
        return tune.PlacementGroupFactory([{"CPU": placement.threads, "GPU": placement.gpus}])
    # Train reserves its own workers. Holding a CPU here could leave too few for them, for ever.
    return tune.PlacementGroupFactory([{HEAD: 0.001}])
