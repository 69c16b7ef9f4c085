from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ssel.functional import label_shares
from ssel.network import Pass, Shapes
from ssel.variational import SIDE_WIDTH, GaussianHead, Variational, conditional_prior


class DIVA(Variational):
    """A variational autoencoder with separate codes for the class, the domain and the rest.

    The recipe's encoder gives the class code, which alone predicts. The decoder and the small encoders of the
    other codes are ours. DomainLab sums the loss over the batch and estimates each KL from one sample; here
    it is a mean, divided by gamma_y so that ordinary learning rates work, and the KL is exact.
    """

    name = "diva"
    paper = "Ilse et al., DIVA: Domain Invariant Variational Autoencoders, 2020"
    min_domains = 2
    groups_by_domain = False
    ranges = {
        "gamma_y": {"loguniform": [1e4, 1e6]},
        "gamma_d": {"loguniform": [1e4, 1e6]},
        "zy_dim": [32, 64, 96],
        "zd_dim": [32, 64, 96],
    }

    @dataclass(frozen=True, kw_only=True)
    class Config(Variational.Config):
        gamma_d: float = 1e5  # the weight of telling the domain from its code

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes, config.zd_dim)
        self.domain_head = GaussianHead(SIDE_WIDTH, config.zd_dim)
        self.domain_prior = conditional_prior(shapes.domains, config.zd_dim)
        self.domain_classifier = nn.Linear(config.zd_dim, shapes.domains)

    def domain_code(self, style: Tensor, p: Pass) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        code = (posterior := self.domain_head(style)).sample()
        prior = self.domain_prior(label_shares(p.batch.domains, self.shapes.domains).to(style.dtype))
        loss = self.config.gamma_d * cross_entropy(self.domain_classifier(code), p.batch.domains)
        return code, self.config.beta_d * posterior.divergence(prior), {"domain_loss": loss}
