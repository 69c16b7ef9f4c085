from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ssel.batch import Batch
from ssel.errors import require
from ssel.functional import label_shares
from ssel.method import AnnealedPenalty
from ssel.network import Network, Pass, Shapes


class Fishr(AnnealedPenalty):
    """Makes the variance of the classifier's gradient over samples the same in every domain.

    A sample's gradient is the outer product of its residual and its features, so the variances come from two
    matrix products. DomainBed builds every sample's gradient with BackPACK. While the weighted penalty is
    above 1, the whole loss is divided by it, or SGD would diverge.
    """

    name = "fishr"
    version = 2
    paper = "Rame et al., Fishr: Invariant Gradient Variances for Out-of-Distribution Generalization, 2022"
    needs = ("a linear classifier",)
    min_domains = 2
    min_batch = 2
    first_weight = 0.0
    ranges = {
        "weight": {"loguniform": [10, 1e4]},
        "anneal": {"uniform": [0, 0.9]},
        "decay": {"uniform": [0.9, 0.99]},
    }

    @dataclass(frozen=True, kw_only=True)
    class Config(AnnealedPenalty.Config):
        weight: float = 1000.0  # lambda in the paper
        anneal: float = 0.3  # the share of the run without the penalty
        decay: float = 0.95  # of the variances' moving average

        def __post_init__(self) -> None:
            super().__post_init__()
            require(0 <= self.decay < 1, "decay", self.decay, "from 0 to below 1")

    earlier: Tensor  # the moving average over 1 - decay

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.register_buffer("earlier", torch.zeros(shapes.domains, shapes.classes, shapes.feature_width + 1))

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        return {"penalty": self._weighted_gap(self._variances(p), p.batch)}

    def scale(self, batch: Batch) -> Tensor:
        return 1 / self._weighted_gap(self.earlier, batch).clamp(min=1)

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        self.earlier.index_copy_(0, p.batch.drawn_domains, self._variances(p))
        return {}

    def _weighted_gap(self, variances: Tensor, batch: Batch) -> Tensor:
        return self.weight(batch) * variances.var(dim=0, correction=0).mean()

    def _variances(self, p: Pass) -> Tensor:
        logits = p.prediction.logits
        residuals = p.by_domain(logits.softmax(dim=1) - label_shares(p.batch.labels, logits.shape[1])).mT
        features = pad(p.by_domain(p.encoded.features), (0, 1), value=1)  # the 1 is for the bias
        count = features.shape[1]
        own = residuals.square() @ features.square() / count - (residuals @ features / count).square()
        return self.config.decay * self.earlier[p.batch.drawn_domains] + own
