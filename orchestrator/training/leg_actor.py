"""The warm Tune actor that runs one leg after another."""

import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from ray import tune

from orchestrator.planning.trial_spec import TrialSpec
from orchestrator.state.claim import Claim, ClaimLostError
from orchestrator.storage import is_storage_fault
from orchestrator.training.leg import Leg, NodeError, WorkerLostError, run_leg
from orchestrator.training.placement import Placement
from ssel.errors import InputError, NonFiniteLossError

if TYPE_CHECKING:
    from orchestrator.training.data_parallel import Team

PAUSE_AFTER_FAULT_S = 5  # so that a few tries outlast a short outage


@dataclass(frozen=True)
class Assignment:
    """Sent to each actor once."""

    specs: dict[str, TrialSpec]
    claim: Claim
    placement: Placement
    precision: str
    scratch: Path


class LegActor(tune.Trainable):
    """A class, because Tune gives a stopped function 2 s to unwind and then cannot reuse its actor."""

    def setup(self, config: dict[str, Any], assignment: Assignment) -> None:  # type: ignore[override]
        self.assignment = assignment
        self.team: Team | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        """A trial's own error is a result. Raising is kept for lost processes, which are tried again."""
        given, placement = self.assignment, self.assignment.placement
        spec, until_epoch = given.specs[self.config["trial"]], self.config["until_epoch"]
        leg = Leg(spec, until_epoch, given.claim, placement, given.precision)
        try:
            if placement.workers == 1:
                run_leg(leg)
            else:
                self._team().run(leg)
        except Exception as error:
            # A CUDA fault ruins the process, and on a shared card a neighbour may have taken the memory.
            is_crowded = isinstance(error, torch.OutOfMemoryError) and 0 < placement.gpus < 1
            if is_crowded or isinstance(error, WorkerLostError | torch.AcceleratorError):
                raise
            if isinstance(error, NodeError | ClaimLostError) or is_storage_fault(error):
                time.sleep(PAUSE_AFTER_FAULT_S)
                return {"done": True, "outside_fault": str(error)}
            kind = "" if isinstance(error, InputError | NonFiniteLossError) else f"{type(error).__name__}: "
            reason = kind + str(error).strip().partition("\n")[0]
            return {"done": True, "reason": reason, "traceback": traceback.format_exc()}
        return {"done": True}

    def cleanup(self) -> None:
        if self.team:
            self.team.close()

    def _team(self) -> "Team":
        from orchestrator.training.data_parallel import Team

        # A failed leg ends its Train run.
        if not (self.team and self.team.is_alive):
            self.cleanup()
            self.team = Team(self.assignment.placement, self.assignment.scratch)
        return self.team
