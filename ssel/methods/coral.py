from torch import Tensor

from ssel.method import Alignment
from ssel.network import Network, Pass


class CORAL(Alignment):
    """Penalises the gaps between the domains' feature means and covariances.

    DomainBed runs a forward pass for each domain, which differs only in batch norm's statistics.
    """

    name = "coral"
    paper = "Sun and Saenko, Deep CORAL, 2016"
    min_batch = 2
    ranges = {"weight": {"loguniform": [0.1, 10]}}

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        features = self.features_by_domain(p)  # [D, n, F]
        means = features.mean(dim=1, keepdim=True)
        covariances = (features - means).mT @ (features - means) / (features.shape[1] - 1)
        # The mean squared gap over all pairs is twice the variance.
        gap = 2 * (means.var(dim=0).mean() + covariances.var(dim=0).mean())
        return {"penalty": self.weight(p.batch) * gap}
