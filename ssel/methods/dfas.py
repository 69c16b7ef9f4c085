import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize

from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.errors import require
from ssel.functional import label_shares, precise
from ssel.method import LookAhead, Run
from ssel.network import Network, Pass, Prediction, Predictor, Shapes
from ssel.pool import Pool

ROUNDS = 10


class DFAS(LookAhead):
    """Splits the pooled training images so that one part is hardest to learn from the other, and learns to.

    It reads no domain label. Half of each batch comes from each part, and the split is found anew before each
    epoch. The history shows both parts' losses at that moment.
    """

    name = "dfas"
    paper = "Gu et al., Domain-Free Adversarial Splitting for Domain Generalization, 2021"
    is_reconstructed = True
    min_worker_batch = 4
    interleaves = True
    ranges = {
        "scale": {"uniform": [5, 30]},
        "margin": {"uniform": [0, 0.4]},
        "inner_lr": {"loguniform": [1e-6, 1e-2]},
        "share": {"uniform": [0.2, 0.8]},
    }

    @dataclass(frozen=True, kw_only=True)
    class Config(LookAhead.Config):
        inner_lr: float | None = 1e-4  # of the trial step; null is the encoder's rate
        split: Literal["adversarial", "random", "domain"] = "adversarial"  # the others are ablations
        share: float = 0.5  # of the images, in the hard part
        l2_head: bool = True  # false leaves the classifier to the recipe
        scale: float = 7.5  # of the head's cosines
        margin: float = 0.2  # taken from the right class's cosine in training

        def __post_init__(self) -> None:
            super().__post_init__()
            known = self.split in ("adversarial", "random", "domain")
            require(known, "split", self.split, "adversarial, random or domain")
            require(0 < self.share < 1, "share", self.share, "between 0 and 1")
            require(0 < self.scale < math.inf, "scale", self.scale, "a positive number")
            require(0 <= self.margin <= 1, "margin", self.margin, "between 0 and 1")

    is_hard: Tensor

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.register_buffer("is_hard", torch.zeros(shapes.images, dtype=torch.bool))
        self.parts: list[np.ndarray] = []
        self.part_losses = torch.zeros(2)

    @classmethod
    def uses(cls, hook: str, config: Any) -> bool:
        return config.l2_head if hook == "predictor" else super().uses(hook, config)

    @classmethod
    def domains_needed(cls, config: Any) -> int:
        return 2 if config.split == "domain" else 1

    @classmethod
    def inner_domains(cls, domains: int) -> int:
        return 1

    def predictor(self) -> Predictor | None:
        return CosineHead(self.config, self.shapes) if self.config.l2_head else None

    def before_epoch(self, run: Run) -> None:
        config, rng, count = self.config, run.generator(), len(run.pool)
        if config.split == "domain":
            is_hard = torch.from_numpy(run.pool.domains == rng.integers(self.shapes.domains))
        elif config.split == "random" or not run.steps_done:
            is_hard = torch.from_numpy(
                rng.permutation(count) < min(max(int(config.share * count), 1), count - 1)
            )
        else:
            seen = run.sweep()
            answers, logits, features = (
                label_shares(seen.labels, self.shapes.classes),
                seen.logits,
                seen.features,
            )
            if config.l2_head:
                logits, features = logits - config.scale * config.margin * answers, normalize(features)
            losses = cross_entropy(logits, seen.labels, reduction="none")
            residuals = (logits.softmax(dim=1) - answers) * (config.scale if config.l2_head else 1)
            is_hard = hardest_part(losses, residuals, features, self.is_hard.cpu(), self.inner_lr)
            self.part_losses = torch.stack([losses[~is_hard].mean(), losses[is_hard].mean()])
        self.is_hard.copy_(is_hard)
        self.parts = [np.flatnonzero(own.numpy()) for own in (~is_hard, is_hard)]

    def pick(self, ids: np.ndarray, pool: Pool, rng: np.random.Generator) -> np.ndarray:
        picked = np.empty_like(ids)
        for start, part in enumerate(self.parts):
            half = picked[:, start::2]
            half[:] = rng.choice(
                part if len(part) else ids.ravel(), half.shape, replace=len(part) < half.size
            )
        return picked

    def episode(self, batch: Batch) -> tuple[Batch, Batch]:
        easy, hard = (batch.part(images=slice(start, None, 2)) for start in (0, 1))
        return easy._replace(domain_count=1), hard

    def meta_losses(self, p: Pass) -> dict[str, Tensor]:
        return {"hard_loss": p.loss.mean()}

    def after_epoch(self, network: Network) -> dict[str, Tensor]:
        return {"dfas_split_loss": self.part_losses} if self.config.split == "adversarial" else {}


def hardest_part(losses: Tensor, residuals: Tensor, features: Tensor, is_hard: Tensor, rate: float) -> Tensor:
    """Those with the highest loss after a step on the others, to first order in the last layer.

    An image's gradient there is the outer product of its residual and its features.
    """
    for _ in range(ROUNDS):
        mean_gradient = (residuals * ~is_hard[:, None]).T @ features / (~is_hard).sum()
        scores = losses - rate * (features @ mean_gradient.T * residuals).sum(dim=1)
        highest = scores.argsort(descending=True, stable=True)[: is_hard.sum()]
        before, is_hard = is_hard, torch.zeros_like(is_hard).index_fill_(0, highest, True)
        if torch.equal(before, is_hard):
            break
    return is_hard


class CosineHead(Predictor):
    def __init__(self, config: DFAS.Config, shapes: Shapes) -> None:
        super().__init__()
        self.config = config
        self.weight = nn.Linear(shapes.feature_width, shapes.classes, bias=False).weight

    def forward(self, encoded: Encoded) -> Prediction:
        cosines = linear(normalize(precise(encoded.features)), normalize(self.weight))
        return Prediction(logits := self.config.scale * precise(cosines), logits[:, None])

    def loss(self, prediction: Prediction, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        margins = self.config.scale * self.config.margin * label_shares(labels, prediction.logits.shape[1])
        return cross_entropy(prediction.logits - margins, labels, reduction="none"), {}
