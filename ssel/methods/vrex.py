from dataclasses import dataclass

from torch import Tensor

from ssel.batch import Batch
from ssel.method import AnnealedPenalty
from ssel.network import Network, Pass


class VREx(AnnealedPenalty):
    """Penalises the variance of the domains' risks.

    As in the authors' code, the whole loss is divided by a weight above 1. DomainBed leaves that out; Adam
    hardly notices the factor, but SGD diverges without it.
    """

    name = "vrex"
    version = 2
    paper = "Krueger et al., Out-of-Distribution Generalization via Risk Extrapolation, 2021"
    min_domains = 2
    ranges = {"weight": {"loguniform": [0.1, 1e5]}, "anneal": {"loguniform": [2e-4, 0.9]}}

    @dataclass(frozen=True, kw_only=True)
    class Config(AnnealedPenalty.Config):
        weight: float = 10.0  # beta in the paper

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        return {"penalty": self.weight(p.batch) * p.risks().var(correction=0)}

    def scale(self, batch: Batch) -> Tensor:
        return 1 / self.weight(batch).clamp(min=1)
