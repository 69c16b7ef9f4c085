import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ssel.errors import require
from ssel.method import Method
from ssel.network import Network, Pass, Shapes


class GroupDRO(Method):
    """Weighs each domain's loss by q, which grows exponentially with that loss.

    DomainBed runs a forward pass for each domain, which differs only in batch norm's statistics.
    """

    name = "groupdro"
    paper = "Sagawa et al., Distributionally Robust Neural Networks for Group Shifts, 2020"
    min_domains = 2
    ranges = {"eta": {"loguniform": [1e-3, 0.1]}}

    @dataclass(frozen=True, kw_only=True)
    class Config:
        eta: float = 0.01  # the step size of q

        def __post_init__(self) -> None:
            require(0 <= self.eta < math.inf, "eta", self.eta, "0 or more")

    log_q: Tensor

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.register_buffer("log_q", torch.zeros(shapes.domains).log_softmax(dim=0))

    def reduce(self, p: Pass) -> Tensor:
        risks = p.risks()
        return self._raised(risks, p).softmax(dim=0) @ risks

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        # With more sources than a step draws, those that were drawn share what they held before.
        held = self.log_q[drawn := p.batch.drawn_domains].logsumexp(dim=0)
        self.log_q.index_copy_(0, drawn, self._raised(p.risks(), p).log_softmax(dim=0) + held)
        return {"groupdro_q": self.log_q.exp()}

    def _raised(self, risks: Tensor, p: Pass) -> Tensor:
        return self.log_q[p.batch.drawn_domains] + self.config.eta * risks.detach()
