import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ssel.errors import require
from ssel.functional import Beta, precise, shuffled, squarable
from ssel.method import Method
from ssel.network import Shapes


class MixStyle(Method):
    """Gives early feature maps a blend of their own channel statistics and those of another image."""

    name = "mixstyle"
    paper = "Zhou et al., Domain Generalization with MixStyle, 2021"
    needs = ("a trainable encoder", "an encoder with stages")
    draws_at_random = True

    @dataclass(frozen=True, kw_only=True)
    class Config:
        probability: float = 0.5  # for each stage and batch
        alpha: float = 0.1  # shares are drawn from Beta(alpha, alpha)
        stages: tuple[int, ...] = (1, 2)  # of 1 to 3; the last stage holds the class

        def __post_init__(self) -> None:
            require(0 <= self.probability <= 1, "probability", self.probability, "between 0 and 1")
            require(0 < self.alpha < math.inf, "alpha", self.alpha, "a positive number")
            require(
                self.stages and set(self.stages) <= {1, 2, 3}, "stages", self.stages, "some of 1, 2 and 3"
            )

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.beta = Beta(config.alpha)

    def restyle(self, stage: int, maps: Tensor) -> Tensor:
        if (
            stage not in self.config.stages
            or stage == max(self.shapes.stage_widths)
            or maps[0, 0].numel() == 1
        ):
            return maps
        mean, deviation = channel_statistics(maps.detach())
        is_applied = torch.rand((), device=maps.device) < self.config.probability
        partner, share = shuffled(len(maps), maps), torch.where(is_applied, self.beta(len(maps), 1, 1, 1), 1)
        factor = torch.lerp(deviation[partner], deviation, share.to(mean.dtype)) / deviation
        shift = torch.lerp(mean[partner], mean, share.to(mean.dtype)) - factor * mean
        return torch.addcmul(shift.to(maps.dtype), maps, factor.to(maps.dtype))


def channel_statistics(maps: Tensor) -> tuple[Tensor, Tensor]:
    # Two plain sums are many times faster than `var` across the positions of a channels_last map.
    mean = maps.mean(dim=(2, 3), keepdim=True)
    squares = squarable(maps - mean).square_().sum(dim=(2, 3), keepdim=True)
    return precise(mean), (precise(squares) / (maps[0, 0].numel() - 1) + 1e-6).sqrt()
