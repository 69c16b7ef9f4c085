from dataclasses import dataclass

import torch
from torch import Tensor

from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.errors import require
from ssel.functional import label_shares, leaving_statistics, precise
from ssel.method import Method
from ssel.network import Network
from ssel.workers import by_domain, share


class RSC(Method):
    """Mutes the features that the right class leans on most, for the samples that this hurts most.

    Under heads that read the feature map, whole channels of it are muted.
    """

    name = "rsc"
    paper = "Huang et al., Self-Challenging Improves Cross-Domain Generalization, 2020"
    ranges = {"features": {"uniform": [0, 0.5]}, "samples": {"uniform": [0, 0.5]}}

    @dataclass(frozen=True, kw_only=True)
    class Config:
        features: float = 1 / 3  # the share that is muted
        samples: float = 1 / 3  # the share that is challenged

        def __post_init__(self) -> None:
            for name in ("features", "samples"):
                require(0 <= getattr(self, name) < 1, name, getattr(self, name), "from 0 to below 1")

    def rework(self, encoded: Encoded, batch: Batch, network: Network) -> Encoded:
        answers = label_shares(batch.labels, self.shapes.classes)
        probe = Encoded(*(own.detach().requires_grad_() for own in encoded))
        with leaving_statistics(network.predictor):
            logits = network.predictor(probe).logits
            of_map, of_features = torch.autograd.grad((logits * answers).sum(), probe, allow_unused=True)
            reads_map = of_features is None
            kept = self.kept_features(precise(of_map).sum(dim=(2, 3)) if reads_map else precise(of_features))

            def muted(own: Encoded, mask: Tensor) -> Encoded:
                if reads_map:
                    return own._replace(feature_map=own.feature_map * mask[:, :, None, None])
                return own._replace(features=own.features * mask)

            with torch.no_grad():
                challenged = network.predictor(muted(probe, kept)).logits
                falls = ((logits.softmax(dim=1) - challenged.softmax(dim=1)) * answers).sum(dim=1)
                all_falls = by_domain(falls, batch.domain_count)
                is_spared = all_falls < quantile(all_falls.flatten(), 1 - self.config.samples)
        return muted(encoded, kept | is_spared[:, share(is_spared.shape[1])].reshape(-1, 1))

    def kept_features(self, gradients: Tensor) -> Tensor:
        return gradients < quantile(gradients, 1 - self.config.features)


def quantile(values: Tensor, share: float) -> Tensor:
    """Along the last axis, which is kept."""
    ordered, place = values.sort().values, share * (values.shape[-1] - 1)
    below, above = int(place), min(int(place) + 1, values.shape[-1] - 1)
    return torch.lerp(ordered[..., below, None], ordered[..., above, None], place - below)
