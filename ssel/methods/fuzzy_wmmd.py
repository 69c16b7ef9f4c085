import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ssel import workers
from ssel.critic import Critic
from ssel.errors import require
from ssel.functional import label_shares, leaving_statistics, precise, squared_distances
from ssel.method import Method, Run
from ssel.network import Network, Pass, Shapes

# The run has 21 parts: 5 adversarial, 6 that add pseudo-labels, and 10 in which MMD replaces the critic.
PARTS, LABELS_FROM, MMD_FROM = 21, 5, 11
CLUSTERED_AT = (5, 7, 9, *range(MMD_FROM, PARTS))
BANDWIDTHS = (1 / 4, 1 / 2, 1, 2, 4)  # times the median squared distance


class FuzzyWMMD(Method):
    """Adapts to unlabelled target images: a critic, fuzzy c-means pseudo-labels, then class-weighted MMD.

    The first quarter of the run aligns features against a Wasserstein critic. Pseudo-labels then join in, and
    in the second half MMD takes the critic's place. A weight of 0 switches its stage off. A step has as many
    target images as it has of each source. Only the paper's abstract was available.
    """

    name = "fuzzy_wmmd"
    paper = "Farhadi et al., Unsupervised Domain Adaptation for Image Classification, 2023"
    is_reconstructed = True
    draws_at_random = True
    min_worker_batch = 2
    ranges = {
        "adversarial_weight": {"loguniform": [0.01, 1]},
        "pseudo_weight": {"loguniform": [0.1, 1]},
        "mmd_weight": {"loguniform": [0.05, 2]},
        "fuzziness": {"uniform": [1.05, 1.3]},
        "confident": {"uniform": [0.3, 0.9]},
    }

    @dataclass(frozen=True, kw_only=True)
    class Config:
        adversarial_weight: float = 0.1
        pseudo_weight: float = 0.3  # of the class loss on pseudo-labels
        mmd_weight: float = 0.5
        fuzziness: float = 1.1  # m; the textbook 2 merges all clusters in many dimensions
        confident: float = 0.5  # the share of each cluster that is trained on

        def __post_init__(self) -> None:
            for name in ("adversarial_weight", "pseudo_weight", "mmd_weight"):
                require(0 <= getattr(self, name) < math.inf, name, getattr(self, name), "0 or more")
            require(1 < self.fuzziness < math.inf, "fuzziness", self.fuzziness, "above 1")
            require(0 < self.confident <= 1, "confident", self.confident, "above 0 and at most 1")

    pseudo_labels: Tensor  # -1 for an image that is not trained on
    class_weights: Tensor  # a class's share of the target over its share of the sources
    clustered_at: Tensor

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.critic, self.critic_is_needed = Critic(shapes.feature_width), True
        self.register_buffer("pseudo_labels", torch.full([shapes.unlabelled], -1))
        self.register_buffer("class_weights", torch.ones(shapes.classes))
        self.register_buffer("clustered_at", torch.tensor(-1))
        self.clustering_steps = {self.step_at(part / PARTS) for part in CLUSTERED_AT}

    @classmethod
    def adapts(cls, config: Any) -> bool:
        return True

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        assert p.unlabelled and p.batch.unlabelled and p.batch.unlabelled.ids is not None
        config, step, mmd_from = self.config, p.batch.step, self.step_at(MMD_FROM / PARTS)
        source, target = precise(p.encoded.features), precise(p.unlabelled.features)
        risen = torch.tanh(5 * (step + 1) / max(self.step_at(LABELS_FROM / PARTS), 1))
        gap = self.critic(source).mean() - self.critic(target).mean()

        labels = self.pseudo_labels[p.batch.unlabelled.ids]
        with leaving_statistics(network.predictor), p.hardware.autocast():
            prediction = network.predictor(p.unlabelled)
        losses = network.predictor.loss(prediction, labels.clamp(min=0))[0] * (labels >= 0)
        kept = workers.mean((labels >= 0).float().sum()).clamp(min=1e-6)

        weights = (label_shares(p.batch.labels, self.shapes.classes) * self.class_weights).sum(dim=1)
        discrepancy = weighted_mmd(
            p.by_domain(source).flatten(0, 1), workers.by_domain(target, 1)[0], p.by_domain(weights).flatten()
        )
        return {
            "critic_gap": config.adversarial_weight * risen * (step < mmd_from) * gap,
            "pseudo_loss": config.pseudo_weight * losses.sum() / kept,
            "mmd": config.mmd_weight * (step >= mmd_from) * discrepancy,
        }

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        if p.unlabelled and self.critic_is_needed:
            self.critic.learn(precise(p.encoded.features).detach(), precise(p.unlabelled.features).detach())
        return {}

    def between_steps(self, run: Run) -> None:
        config, step = self.config, run.steps_done
        self.critic_is_needed = config.adversarial_weight > 0 and step < self.step_at(MMD_FROM / PARTS)
        is_due = step in self.clustering_steps and (config.pseudo_weight or config.mmd_weight)
        if not is_due or self.clustered_at.item() == step:
            return
        source, target = run.sweep(), normalize(run.sweep(unlabelled=True).features)
        answers = label_shares(source.labels, self.shapes.classes)
        counts = answers.sum(dim=0)
        present = counts.nonzero()[:, 0]
        centres = (answers.T @ normalize(source.features) / counts[:, None])[present]
        certainty, nearest = fuzzy_c_means(target, centres, config.fuzziness)[0].max(dim=1)
        labels = present[nearest]
        shares = torch.bincount(labels, minlength=len(counts)) + 1
        self.class_weights.copy_(shares / shares.sum() / (counts.clamp(min=1) / counts.sum()))
        self.pseudo_labels.copy_(most_confident(labels, certainty, config.confident))
        self.clustered_at.fill_(step)


def fuzzy_c_means(
    points: Tensor, centres: Tensor, fuzziness: float, rounds: int = 100
) -> tuple[Tensor, Tensor]:
    """The logarithm of each point's memberships, and the centres (Bezdek et al., 1984)."""
    points, centres, before = points.double(), centres.double(), None
    for _ in range(rounds):
        squares = torch.cdist(points, centres).square().clamp(min=1e-12)
        memberships = (-squares.log() / (fuzziness - 1)).log_softmax(dim=1)
        centres = (fuzziness * memberships).softmax(dim=0).T @ points
        if before is not None and (memberships.exp() - before.exp()).abs().max() < 1e-4:
            break
        before = memberships
    return memberships, centres


def most_confident(labels: Tensor, certainty: Tensor, share: float) -> Tensor:
    kept = torch.full_like(labels, -1)
    order = certainty.argsort(descending=True, stable=True)
    for label in labels.unique():
        members = order[labels[order] == label]
        kept[members[: math.ceil(share * len(members))]] = label
    return kept


def weighted_mmd(source: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Yan et al., 2017."""
    squares = squared_distances(torch.cat([source, target]))
    median = squares.detach().flatten().sort().values[squares.numel() // 2].clamp(min=1e-12)
    kernel = torch.stack([(-squares / (width * median)).exp() for width in BANDWIDTHS]).sum(dim=0)
    return kernel_gap(kernel, weights)


def kernel_gap(kernel: Tensor, weights: Tensor) -> Tensor:
    """The kernel's first rows are the source's, which have `weights`."""
    targets = len(kernel) - len(weights)
    signed = torch.cat([weights / weights.sum(), weights.new_full([targets], -1 / targets)]).to(kernel.dtype)
    return signed @ kernel @ signed
