from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ssel.errors import require
from ssel.method import Method
from ssel.network import Pass


class ANDMask(Method):
    """Updates only the weights for which the domains' gradients agree in sign.

    Where batch norm or another method ties the images together, each gradient takes a whole backward pass.
    DomainBed always runs each domain alone, but then batch norm normalises each domain by its own statistics,
    as evaluation cannot. Other methods' penalties are not masked.
    """

    name = "andmask"
    paper = "Parascandolo et al., Learning Explanations That Are Hard to Vary, 2021"
    min_domains = 2
    ranges = {"tau": {"uniform": [0.5, 1]}}

    @dataclass(frozen=True, kw_only=True)
    class Config:
        tau: float = 1.0  # the least mean of the signs; 1 asks all domains to agree

        def __post_init__(self) -> None:
            require(0 <= self.tau <= 1, "tau", self.tau, "between 0 and 1")

    def reduce(self, p: Pass) -> Tensor:
        """Defined so that no other method weighs the domains, which count alike here."""
        return p.loss.mean()

    def gradients(self, p: Pass, differentiate: Callable[[Tensor], Sequence[Tensor]]) -> Sequence[Tensor]:
        by_domain = [*map(differentiate, p.own_risks())]
        return [self.masked(torch.stack(own)) for own in zip(*by_domain, strict=True)]

    def masked(self, gradients: Tensor) -> Tensor:
        """[domains, ...] of one parameter."""
        mask = (gradients.sign().sum(dim=0).abs() >= self.config.tau * len(gradients)).to(gradients.dtype)
        return mask * gradients.mean(dim=0) / (mask.mean() + 1e-10)
