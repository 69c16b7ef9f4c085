import torch
from torch import Tensor

from ssel.functional import squared_distances
from ssel.method import Alignment
from ssel.network import Network, Pass

BANDWIDTHS = (1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3)


class MMD(Alignment):
    """Penalises the maximum mean discrepancy between the domains' features, under seven Gaussian kernels.

    DomainBed runs a forward pass for each domain, and its distance from a sample to itself is zero only up
    to rounding, which the narrowest kernel shows.
    """

    name = "mmd"
    paper = "Li et al., Domain Generalization with Adversarial Feature Learning, 2018"
    ranges = {"weight": {"loguniform": [0.1, 10]}}

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        by_domain = self.features_by_domain(p)
        domains, size = by_domain.shape[:2]
        distances = squared_distances(by_domain.flatten(0, 1))
        kernel = torch.stack([(-bandwidth * distances).exp() for bandwidth in BANDWIDTHS]).sum(dim=0)
        means = kernel.view(domains, size, domains, size).mean(dim=(1, 3))
        within = means.diagonal().mean()
        between = (means.sum() - domains * within) / (domains * (domains - 1))
        return {"penalty": self.weight(p.batch) * 2 * (within - between)}
