import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ssel.functional import precise, squarable
from ssel.method import Penalty
from ssel.network import Network, Pass, Shapes

FIRST_VARIANCE, LEAST_VARIANCE = 0.1, 1e-5


class MIRO(Penalty):
    """Keeps each stage's output likely under a Gaussian around that of the frozen pretrained encoder."""

    name = "miro"
    paper = "Cha et al., Domain Generalization by Mutual-Information Regularization, 2022"
    needs = ("a trainable encoder", "pretrained weights", "an encoder with stages")
    lr_factor = 10
    ranges = {"weight": {"loguniform": [1e-3, 1]}}

    @dataclass(frozen=True, kw_only=True)
    class Config(Penalty.Config):
        weight: float = 0.1  # the paper has 0.01 for PACS and VLCS

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        start = math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        self.spreads = nn.ParameterList(torch.full([width], start) for width in shapes.stage_widths.values())

    def attach(self, network: Network) -> None:
        self.oracle = copy.deepcopy(network.encoder).requires_grad_(False)

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        anchors: dict[int, Tensor] = {}
        with torch.no_grad(), p.hardware.autocast(), self.oracle.eval().visiting(anchors.setdefault):
            self.oracle(p.batch.inputs)
        terms = [
            surprise(p.stages[stage], anchors[stage], softplus(spread) + LEAST_VARIANCE)
            for stage, spread in zip(self.shapes.stage_widths, self.spreads, strict=True)
        ]
        return {"penalty": self.weight(p.batch) * torch.stack(terms).sum()}


def surprise(maps: Tensor, anchor: Tensor, variance: Tensor) -> Tensor:
    """The Gaussian's negative log-likelihood, without its constant. `variance` is by channel."""
    gaps = squarable(maps - anchor)
    squares = precise((gaps * gaps).mean(dim=(2, 3))).mean(dim=0)
    return (squares / variance + variance.log()).mean() / 2
