"""Ray Tune runs the dispatcher's legs. Each Tune trial is one leg, so none is ever stopped from outside."""

import os
import shutil
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from orchestrator.dispatch import Dispatcher
from orchestrator.leg_actor import Assignment, LegActor
from orchestrator.placement import Placement

REFRESH_S = 1.0

TUNE_ENVIRONMENT = {
    # The records are the state, so Tune's own logs, snapshots and graceful stop are only a cost.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new reporter prints a banner even at verbose=0
}


class _Legs(Searcher):
    def __init__(self, dispatcher: Dispatcher, at_once: int) -> None:
        super().__init__()
        self.dispatcher, self.at_once = dispatcher, at_once

    def suggest(self, trial_id: str) -> Any:
        if not self.dispatcher.open:
            return Searcher.FINISHED
        if len(self.dispatcher.running) < self.at_once and (leg := self.dispatcher.next_leg()):
            return {"trial": leg[0], "until_epoch": leg[1]}
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Watcher` does this, since only a callback is told why a process died."""

    def save(self, checkpoint_path: str) -> None:
        """A new command gives a new Tuner what is left."""


class _Watcher(tune.Callback):
    def __init__(self, dispatcher: Dispatcher, on_progress: Callable[[], None]) -> None:
        self.dispatcher, self.on_progress = dispatcher, on_progress
        self.due = 0.0

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        result = trial.last_result
        self.dispatcher.leg_ended(trial.config["trial"], result.get("reason"), result.get("traceback", ""))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.dispatcher.leg_died(trial.config["trial"], str(trial.get_error()))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if time.monotonic() >= self.due:
            self.dispatcher.refresh()
            self.on_progress()
            self.due = time.monotonic() + REFRESH_S

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles its callbacks for a restore that we never ask for.
        return tune.Callback, ()


def sweep(dispatcher: Dispatcher, assignment: Assignment, on_progress: Callable[[], None]) -> None:
    placement = assignment.placement
    dispatcher.plan_waves(placement.slots)
    actor = tune.with_parameters(LegActor, assignment=assignment)
    tuner = tune.Tuner(
        tune.with_resources(actor, _resources(placement)),
        tune_config=tune.TuneConfig(
            search_alg=_Legs(dispatcher, placement.slots),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(assignment.scratch),
            callbacks=[_Watcher(dispatcher, on_progress)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    # With a custom searcher, Tune would show the autoscaler a single pending trial.
    with patch.dict(os.environ, TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(placement.slots)}):
        try:
            tuner.fit()
        finally:
            shutil.rmtree(assignment.scratch, ignore_errors=True)


def _resources(placement: Placement) -> tune.PlacementGroupFactory:
    if placement.workers == 1:
        return tune.PlacementGroupFactory([{"CPU": placement.threads, "GPU": placement.gpus}])
    # Train reserves its own workers. Holding a CPU here could leave too few for them, for ever.
    return tune.PlacementGroupFactory([{"node:__internal_head__": 0.001}])
