import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ssel.batch import Batch
from ssel.errors import require
from ssel.functional import Beta, label_shares, shuffled
from ssel.method import Method
from ssel.network import Shapes


class Mixup(Method):
    """Blends the images and labels of neighbours in a random ring of domains.

    A row keeps the larger share, and with it its domain, so that other methods can still group by domain;
    the expected loss is DomainBed's. With one source, the batch is blended with its own shuffle.
    """

    name = "mixup"
    paper = "Zhang et al., mixup, 2018; across domains, Yan et al., 2020"
    is_reconstructed = True
    draws_at_random = True
    ranges = {"alpha": {"loguniform": [0.1, 10]}}

    @dataclass(frozen=True, kw_only=True)
    class Config:
        alpha: float = 0.2  # shares are drawn from Beta(alpha, alpha)

        def __post_init__(self) -> None:
            require(0 < self.alpha < math.inf, "alpha", self.alpha, "a positive number")

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.beta = Beta(config.alpha)

    def augment(self, batch: Batch) -> Batch:
        domains, rows = batch.domain_count, len(batch.inputs)
        if domains == 1:
            partner = shuffled(rows, batch.inputs)
        else:
            ring = shuffled(domains, batch.inputs)
            following = ring.roll(-1)[ring.argsort()]
            partner = torch.arange(rows, device=ring.device).view(domains, -1)[following].flatten()
        share = self.beta(domains, 1)
        share = torch.maximum(share, 1 - share).expand(-1, rows // domains).flatten()

        def blend(values: Tensor) -> Tensor:
            return torch.lerp(
                values[partner], values, share.to(values.dtype).view(-1, *[1] * (values.ndim - 1))
            )

        return batch._replace(
            inputs=blend(batch.inputs), labels=blend(label_shares(batch.labels, self.shapes.classes))
        )
