import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ssel.batch import Batch
from ssel.errors import require
from ssel.functional import label_shares, precise, squared_distances
from ssel.method import LookAhead
from ssel.network import Pass, Shapes
from ssel.pool import Pool

CLIP_NORM = 2.0


class MASF(LookAhead):
    """After a trial step on all source domains but one, aligns their class relations and clusters each class.

    Each step draws the same classes in every domain, or few would meet. The classifier's answer to a class's
    mean feature is taken as its mean answer, which is the same for a linear one. The authors keep two
    optimizers and clip the second's gradient; here there is one.
    """

    name = "masf"
    paper = "Dou et al., Domain Generalization via Model-Agnostic Learning of Semantic Features, 2019"
    is_reconstructed = True
    min_domains = 2
    ranges = {
        "inner_lr": {"loguniform": [1e-5, 1e-3]},
        "global_weight": {"loguniform": [0.1, 10]},
        "local_weight": {"loguniform": [5e-4, 5e-2]},
    }

    @dataclass(frozen=True, kw_only=True)
    class Config(LookAhead.Config):
        inner_lr: float | None = 1e-5  # of the trial step; null is the encoder's rate
        global_weight: float = 1.0  # of class alignment
        local_weight: float = 0.005  # of clustering
        local_loss: Literal["triplet", "contrastive"] = "triplet"
        margin: float = 10.0
        temperature: float = 2.0

        def __post_init__(self) -> None:
            super().__post_init__()
            for name in ("global_weight", "local_weight", "margin"):
                require(0 <= getattr(self, name) < math.inf, name, getattr(self, name), "0 or more")
            require(0 < self.temperature < math.inf, "temperature", self.temperature, "a positive number")
            kind = self.local_loss
            require(kind in ("triplet", "contrastive"), "local_loss", kind, "triplet or contrastive")

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.metric = nn.Sequential(
            nn.Linear(shapes.feature_width, 1024), nn.LeakyReLU(0.2), nn.Linear(1024, 256), nn.LeakyReLU(0.2)
        )

    def pick(self, ids: np.ndarray, pool: Pool, rng: np.random.Generator) -> np.ndarray:
        labels, picked = pool.labels[ids[rng.integers(len(ids))]], ids.copy()
        chances = rng.random(ids.shape)
        for row, column in np.argwhere(pool.labels[ids] != labels):
            if len(members := pool.members(pool.domains[ids[row, column]], labels[column])):
                picked[row, column] = members[int(chances[row, column] * len(members))]
        return picked

    def episode(self, batch: Batch) -> tuple[Batch, Batch]:
        return (turned := batch.turned()).part(domains=slice(-1)), turned

    def direction(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        norms = torch.stack([torch.linalg.vector_norm(gradient) for gradient in gradients])
        return torch._foreach_mul(list(gradients), (CLIP_NORM / norms.clamp(min=CLIP_NORM)).unbind())

    def meta_losses(self, p: Pass) -> dict[str, Tensor]:
        config = self.config
        answers = p.by_domain(label_shares(p.batch.labels, self.shapes.classes))
        aligned = misalignment(p.by_domain(p.prediction.logits), answers, config.temperature)
        embeddings = p.by_domain(self.metric(precise(p.encoded.features))).flatten(0, 1)
        local = triplet_loss if config.local_loss == "triplet" else contrastive_loss
        clustered = local(squared_distances(embeddings), answers.flatten(0, 1).argmax(dim=1), config.margin)
        return {"global_loss": config.global_weight * aligned, "local_loss": config.local_weight * clustered}


def misalignment(logits: Tensor, answers: Tensor, temperature: float) -> Tensor:
    """Both are [domains, n, C]. Symmetric KL between the last domain's soft labels and each other's."""
    counts = answers.sum(dim=1)
    soft = (answers.to(logits.dtype).mT @ logits / counts.clamp(min=1)[..., None] / temperature).log_softmax(
        2
    )
    gaps = ((soft[:-1].exp() - soft[-1].exp()) * (soft[:-1] - soft[-1])).sum(dim=2) / 2
    return (gaps * (counts[:-1] * counts[-1] > 0)).mean()


def triplet_loss(squares: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Each pair of one class meets the nearest negative that is further off, or else the furthest."""
    is_same = labels == labels[:, None]
    negatives, order = squares.detach().masked_fill(is_same, math.inf).sort(dim=1)
    last = (~is_same).sum(dim=1, keepdim=True) - 1
    place = torch.searchsorted(negatives, squares.detach(), right=True).minimum(last).clamp(min=0)
    losses = (squares - squares.gather(1, order.gather(1, place)) + margin).relu()
    counted = (is_same & (last >= 0)).fill_diagonal_(False)
    return (losses * counted).sum() / counted.sum().clamp(min=1)


def contrastive_loss(squares: Tensor, labels: Tensor, margin: float) -> Tensor:
    apart = (margin - squares.clamp(min=1e-12).sqrt()).relu().square()
    return torch.where(labels == labels[:, None], squares, apart).sum() / (len(labels) * (len(labels) - 1))
