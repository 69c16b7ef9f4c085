from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ssel.functional import precise
from ssel.method import Alignment
from ssel.network import Network, Pass, Shapes

WIDTH = 256


class DANN(Alignment):
    """A discriminator learns to tell the domains apart, and the encoder gets its gradient reversed.

    This is the paper's form, with one optimizer, and DeepDG's discriminator. DomainBed instead alternates
    two optimizers, so the encoder gets the same gradient on every second step only.
    """

    name = "dann"
    paper = "Ganin et al., Domain-Adversarial Training of Neural Networks, 2016"
    groups_by_domain = False
    ranges = {"weight": {"loguniform": [0.01, 10]}}

    @dataclass(frozen=True, kw_only=True)
    class Config(Alignment.Config):
        weight: float = 1.0  # on the reversed gradient alone; lambda in the paper

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.discriminator = nn.Sequential()
        for inputs in (shapes.feature_width, WIDTH):
            self.discriminator.extend([nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU()])
        self.discriminator.append(nn.Linear(WIDTH, shapes.domains + config.target))

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        features, domains = precise(p.encoded.features), p.batch.domains
        if self.config.target and p.unlabelled:
            features = torch.cat([features, target := precise(p.unlabelled.features)])
            domains = torch.cat([domains, domains.new_full([len(target)], self.shapes.domains)])
        # The same values, with the gradient times -weight.
        reversed_features = features.detach() - self.weight(p.batch) * (features - features.detach())
        return {"domain_loss": cross_entropy(self.discriminator(reversed_features), domains)}
