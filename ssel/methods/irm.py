from dataclasses import dataclass

from torch import Tensor

from ssel.batch import Batch
from ssel.functional import label_shares
from ssel.method import AnnealedPenalty
from ssel.network import Network, Pass


class IRM(AnnealedPenalty):
    """Penalises each domain's wish to rescale the logits, so that one classifier is best in all of them.

    As in the authors' code, the whole loss is divided by a weight above 1. DomainBed leaves that out; Adam
    hardly notices the factor, but SGD diverges without it.
    """

    name = "irm"
    paper = "Arjovsky et al., Invariant Risk Minimization, 2019"
    min_domains = 2
    min_batch = 2
    ranges = {"weight": {"loguniform": [0.1, 1e5]}, "anneal": {"loguniform": [2e-4, 0.9]}}

    @dataclass(frozen=True, kw_only=True)
    class Config(AnnealedPenalty.Config):
        weight: float = 100.0  # lambda in the paper

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        logits = p.prediction.logits
        residuals = logits.softmax(dim=1) - label_shares(p.batch.labels, logits.shape[1])
        slopes = p.by_domain((residuals * logits).sum(dim=1))  # of the loss, in a scale on the logits
        # Two halves estimate the square without bias.
        squares = slopes[:, 0::2].mean(dim=1) * slopes[:, 1::2].mean(dim=1)
        return {"penalty": self.weight(p.batch) * squares.mean()}

    def scale(self, batch: Batch) -> Tensor:
        return 1 / self.weight(batch).clamp(min=1)
