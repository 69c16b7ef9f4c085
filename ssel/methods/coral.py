from torch import Tensor

from ssel.method import Penalty
from ssel.network import Network, Pass


class CORAL(Penalty):
    """Penalises the gaps between the domains' feature means and covariances.

    DomainBed runs a forward pass for each domain, which differs only in batch norm's statistics.
    """

    name = "coral"
    paper = "Sun and Saenko, Deep CORAL, 2016"
    min_domains = 2
    min_batch = 2

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        features = p.by_domain(p.encoded.features)  # [D, n, F]
        means = features.mean(dim=1, keepdim=True)
        covariances = (features - means).mT @ (features - means) / (features.shape[1] - 1)
        # The mean squared gap over all pairs is twice the variance.
        gap = 2 * (means.var(dim=0).mean() + covariances.var(dim=0).mean())
        return {"penalty": self.weight(p.batch) * gap}
