from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.functional import precise, shuffled
from ssel.method import Penalty
from ssel.network import Network, Pass, Shapes


class SagNet(Penalty):
    """Classifies features in a mixed style, and hides the class from a head that sees style alone.

    As in DomainBed, a style is the mean and variance of a sample's pooled features. DomainBed makes three
    updates in turn, each with a forward pass. Here the same three losses share one pass and one update, and
    each reaches only the weights that it would there.
    """

    name = "sagnet"
    paper = "Nam et al., Reducing Domain Gap by Reducing Style Bias, 2021"
    draws_at_random = True
    ranges = {"weight": {"loguniform": [0.01, 10]}}

    @dataclass(frozen=True, kw_only=True)
    class Config(Penalty.Config):
        weight: float = 0.1  # of the adversarial loss

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.style_head = nn.Linear(shapes.feature_width, shapes.classes)

    def rework(self, encoded: Encoded, batch: Batch, network: Network) -> Encoded:
        mean, variance = style(encoded.features)
        partner, share = shuffled(len(mean), mean), torch.rand_like(mean)
        factor = (torch.lerp(variance[partner], variance, share) / variance).sqrt()
        shift = torch.lerp(mean[partner], mean, share) - factor * mean
        # The map gets the same change, for heads that read it.
        return encoded.change(lambda own: (own.movedim(0, -1) * factor + shift).movedim(-1, 0).to(own.dtype))

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        features = precise(p.encoded.features)
        mean, variance = (own[:, None] for own in style(features))
        content = ((features - mean) / variance.sqrt())[shuffled(len(mean), mean)].detach()
        swapped = content * variance.sqrt() + mean
        against_head = linear(swapped, self.style_head.weight.detach(), self.style_head.bias.detach())
        return {
            "style_loss": cross_entropy(self.style_head(swapped.detach()), p.batch.labels),
            "adversarial_loss": -self.weight(p.batch) * against_head.log_softmax(dim=1).mean(),
        }


def style(features: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(precise(features), dim=1)
    return mean, variance + 1e-5
