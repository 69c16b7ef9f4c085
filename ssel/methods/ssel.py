import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from ssel import workers
from ssel.config import neutral
from ssel.encoders import Encoded
from ssel.errors import require
from ssel.method import Method
from ssel.network import Network, Pass, Prediction, Predictor, Shapes

HEAD_BLOCKS = ("conv1x1", "conv3x3", "none")


class SSEL(Method):
    """One encoder, several heads with different losses, and a vote that favours the heads with low loss.

    The structure is the paper's. Its equations were not available, so the formulas are reconstructed.
    """

    name = "ssel"
    paper = "Domain generalization for image classification based on simplified self ensemble learning, 2025"
    is_reconstructed = True
    ranges = {"gamma": {"uniform": [0.5, 5]}, "heads": [2, 3]}

    @dataclass(frozen=True, kw_only=True)
    class Config:
        heads: int = 2  # 1 to 64
        gamma: float = 2.0  # of the focal loss
        head_losses: Literal["alternate", "mixed"] | tuple[Literal["ce", "focal"], ...] = (
            "alternate"  # or a list
        )
        head_block: Literal["conv1x1", "conv3x3", "none"] = "conv1x1"  # with none, one head is ERM
        vote: Literal["loss", "reciprocal", "accuracy", "uniform"] | tuple[float, ...] = (
            "loss"  # or a list of weights
        )
        readouts: tuple[tuple[float, ...], ...] = neutral(())  # fixed votes, each scored as a row of its own

        def __post_init__(self) -> None:
            heads, losses, block, vote = self.heads, self.head_losses, self.head_block, self.vote
            require(1 <= heads <= 64, "heads", heads, "between 1 and 64")
            require(0 <= self.gamma < math.inf, "gamma", self.gamma, "0 or more")
            require(block in HEAD_BLOCKS, "head_block", block, "conv1x1, conv3x3 or none")
            if losses not in ("alternate", "mixed"):
                valid = len(losses) == heads and set(losses) <= {"ce", "focal"}
                require(valid, "head_losses", losses, f"alternate, mixed or a list of {heads} ce/focal")
            named = ("loss", "reciprocal", "accuracy", "uniform")
            for name, own in [("vote", vote)] * (vote not in named) + [
                ("readouts", own) for own in self.readouts
            ]:
                valid = not isinstance(own, str) and len(own) == heads
                valid = valid and min(map(float, own)) >= 0 and 0 < sum(map(float, own)) < math.inf
                rule = "a rule's name or " * (name == "vote")
                require(valid, name, own, f"{rule}{heads} weights of 0 or more")

        def focal_heads(self) -> list[bool]:
            if isinstance(self.head_losses, str):
                return [self.head_losses == "mixed" or head % 2 == 1 for head in range(self.heads)]
            return [loss == "focal" for loss in self.head_losses]

    config: Config
    epoch_sums: Tensor

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        # Rows: each head's loss, loss weight and accuracy, then the steps counted.
        self.register_buffer("epoch_sums", torch.zeros(4, config.heads))

    def predictor(self) -> Predictor:
        return Heads(self.config, self.shapes)

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        losses, weights = p.extras["head_losses"], p.extras["loss_weights"]
        answers = p.batch.labels if p.batch.labels.ndim == 1 else p.batch.labels.argmax(dim=1)
        accuracies = (p.prediction.head_logits.argmax(dim=2) == answers[:, None]).float().mean(dim=0)
        self.epoch_sums += torch.stack([losses, weights, accuracies, torch.ones_like(losses)])
        return {"loss_weight": weights}

    def after_epoch(self, network: Network) -> dict[str, Tensor]:
        losses, weights, accuracies = workers.mean(self.epoch_sums[:3] / self.epoch_sums[3])
        self.epoch_sums.zero_()
        vote = network.predictor.get_buffer("vote")
        if self.config.vote == "loss":
            vote.copy_(vote_weights(losses))
        elif self.config.vote == "reciprocal":
            vote.copy_(shares(1 / losses.clamp(min=1e-12)))
        elif self.config.vote == "accuracy":
            vote.copy_(shares(accuracies))
        return {"loss_weight": weights, "vote_weight": vote}


class Blocks(nn.Module):
    """Every head's own convolution, batch norm, ReLU and average pooling, side by side in one wide layer."""

    def __init__(self, width: int, config: SSEL.Config) -> None:
        super().__init__()
        joined = config.heads * width
        # As a matrix product over positions, a 1x1 convolution is up to three times as fast on small maps.
        self.is_pointwise = config.head_block == "conv1x1"
        self.convolution = (
            nn.Linear(width, joined, bias=False)
            if self.is_pointwise
            else nn.Conv2d(width, joined, 3, padding=1, bias=False)
        )
        self.norm = nn.BatchNorm1d(joined)

    def forward(self, maps: Tensor) -> Tensor:
        """[B, D, H, W] to [B, N D]."""
        positions = (maps if self.is_pointwise else self.convolution(maps)).movedim(1, 3).flatten(0, 2)
        positions = self.norm(self.convolution(positions) if self.is_pointwise else positions).relu_()
        # No `len`, which would fix the batch size of an ONNX export.
        count = maps.shape[2] * maps.shape[3]
        return positions if count == 1 else positions.unflatten(0, (-1, count)).mean(dim=1)


class Heads(Predictor):
    vote: Tensor
    is_focal: Tensor

    def __init__(self, config: SSEL.Config, shapes: Shapes) -> None:
        super().__init__()
        self.config = config
        width = shapes.feature_width if config.head_block == "none" else shapes.map_width
        self.blocks = None if config.head_block == "none" else Blocks(width, config)
        # Stacked, so that one product serves all heads; each is drawn as a linear layer of its own.
        layers = [nn.Linear(width, shapes.classes) for _ in range(config.heads)]
        self.weight = nn.Parameter(torch.stack([layer.weight.detach().T for layer in layers]))  # [N, D, C]
        self.bias = nn.Parameter(torch.stack([layer.bias.detach()[None] for layer in layers]))  # [N, 1, C]
        first_vote = [1.0] * config.heads if isinstance(config.vote, str) else config.vote
        self.register_buffer("vote", shares(torch.tensor(first_vote, dtype=torch.float32)))
        self.register_buffer("is_focal", torch.tensor(config.focal_heads()), persistent=False)

    def forward(self, encoded: Encoded) -> Prediction:
        if self.blocks is None:
            inputs = encoded.features.expand(self.config.heads, -1, -1)
        else:
            inputs = self.blocks(encoded.feature_map).unflatten(1, (self.config.heads, -1)).transpose(0, 1)
        head_logits = torch.baddbmm(self.bias, inputs, self.weight).float().transpose(0, 1)  # [B, N, C]
        return Prediction((head_logits * self.vote[:, None]).sum(dim=1), head_logits)

    def loss(self, prediction: Prediction, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        surprises = -prediction.head_logits.log_softmax(dim=2)  # [B, N, C]
        if labels.ndim == 1:
            ce = surprises.gather(2, labels[:, None, None].expand(-1, self.config.heads, 1)).squeeze(2)
            focal = focal_loss(ce, self.config.gamma)
        else:
            ce, focal = (
                (own * labels[:, None]).sum(dim=2)
                for own in (surprises, focal_loss(surprises, self.config.gamma))
            )
        if self.config.head_losses == "mixed":
            ce_share, focal_share = shares(workers.mean(torch.stack([ce.mean(dim=0), focal.mean(dim=0)])))
            losses = ce_share * ce + focal_share * focal
        else:
            losses = torch.where(self.is_focal, focal, ce)
        # Detached: through the weights, the gradient would make the better head worse.
        head_losses = workers.mean(losses.mean(dim=0))
        weights = shares(head_losses)
        return (losses * weights).sum(dim=1), {"head_losses": head_losses, "loss_weights": weights}

    def readouts(self) -> dict[str, Sequence[float]]:
        return {":".join(f"{own:g}" for own in vote): vote for vote in self.config.readouts}


def focal_loss(cross_entropy: Tensor, gamma: float) -> Tensor:
    """Lin et al. (2017), from each sample's -log p."""
    # The clamp keeps the gradient finite at p = 1 when gamma < 1.
    return (-torch.expm1(-cross_entropy)).clamp(min=1e-12).pow(gamma) * cross_entropy


def shares(values: Tensor) -> Tensor:
    """Each value's share of the sum along the first axis; equal shares if the sum vanishes."""
    total = values.sum(dim=0)
    return torch.where(total < 1e-12, 1 / len(values), values / total)


def vote_weights(losses: Tensor) -> Tensor:
    """The opposite of the loss weights: the lower a head's loss, the more its vote counts."""
    return (1 - shares(losses)) / (len(losses) - 1) if len(losses) > 1 else torch.ones_like(losses)
