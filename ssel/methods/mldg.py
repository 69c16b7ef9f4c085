import math
from dataclasses import dataclass

from torch import Tensor

from ssel.batch import Batch
from ssel.errors import require
from ssel.method import LookAhead
from ssel.network import Pass


class MLDG(LookAhead):
    """Takes a trial step on all source domains but one, and adds that one's loss after the step.

    One domain is held out in each step. DomainBed instead goes through a ring of pairs, with Adam as the
    trial step. DomainLab's held-out gradient reaches only a copy of the model.
    """

    name = "mldg"
    paper = "Li et al., Learning to Generalize: Meta-Learning for Domain Generalization, 2018"
    min_domains = 2
    ranges = {"weight": {"loguniform": [0.1, 10]}}

    @dataclass(frozen=True, kw_only=True)
    class Config(LookAhead.Config):
        weight: float = 1.0  # of the held-out loss; beta in the paper

        def __post_init__(self) -> None:
            super().__post_init__()
            require(0 <= self.weight < math.inf, "weight", self.weight, "0 or more")

    def episode(self, batch: Batch) -> tuple[Batch, Batch]:
        turned = batch.turned()
        return turned.part(domains=slice(-1)), turned.part(domains=slice(-1, None))

    def meta_losses(self, p: Pass) -> dict[str, Tensor]:
        return {"held_out_loss": self.config.weight * p.loss.mean()}
