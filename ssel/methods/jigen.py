from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ssel.batch import Batch
from ssel.errors import require
from ssel.functional import precise
from ssel.method import Penalty
from ssel.network import Network, Pass, Shapes

GRID, CANDIDATES = 3, 5000


class JiGen(Penalty):
    """Cuts some images into nine shuffled tiles, and has a second head name the shuffle.

    As in the paper, shuffled images are left out of the class loss. DomainLab classifies them too.
    """

    name = "jigen"
    paper = "Carlucci et al., Domain Generalization by Solving Jigsaw Puzzles, 2019"
    is_reconstructed = True
    needs = ("a trainable encoder",)
    draws_at_random = True
    ranges = {
        "weight": {"loguniform": [0.01, 10]},
        "probability": {"uniform": [0.1, 0.5]},
        "permutations": [30, 31, 100],
    }

    @dataclass(frozen=True, kw_only=True)
    class Config(Penalty.Config):
        weight: float = 0.1
        probability: float = 0.1  # that an image is shuffled
        permutations: int = 31
        classify_shuffled: bool = False

        def __post_init__(self) -> None:
            super().__post_init__()
            require(0 < self.probability < 1, "probability", self.probability, "between 0 and 1")
            require(1 <= self.permutations <= 1000, "permutations", self.permutations, "from 1 to 1000")

    orders: Tensor

    def __init__(self, config: Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.head = nn.Linear(shapes.feature_width, config.permutations + 1)
        self.register_buffer("orders", torch.tensor(distant_orders(config.permutations)))

    def augment(self, batch: Batch) -> Batch:
        count, device = len(batch.inputs), batch.inputs.device
        is_whole = torch.rand(count, device=device) >= self.config.probability
        puzzles = torch.randint(1, len(self.orders), [count], device=device).masked_fill(is_whole, 0)
        batch = batch._replace(inputs=shuffle_tiles(batch.inputs, self.orders[puzzles]), puzzles=puzzles)
        if self.config.classify_shuffled:
            return batch
        counted = is_whole.view(batch.domain_count, -1).float()
        return batch._replace(weights=(counted / counted.mean(dim=1, keepdim=True).clamp(min=1e-6)).flatten())

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        assert p.batch.puzzles is not None
        loss = cross_entropy(self.head(precise(p.encoded.features)), p.batch.puzzles)
        return {"puzzle_loss": self.weight(p.batch) * loss}


@cache
def distant_orders(count: int) -> np.ndarray:
    """The identity, then each time the order that is furthest from all before it."""
    candidates = np.random.default_rng(0).permuted(np.tile(np.arange(GRID**2), (CANDIDATES, 1)), axis=1)
    chosen, nearest = [np.arange(GRID**2)], np.full(CANDIDATES, GRID**2)
    for _ in range(count):
        nearest = np.minimum(nearest, (candidates != chosen[-1]).sum(axis=1))
        chosen.append(candidates[nearest.argmax()])
    return np.stack(chosen)


def shuffle_tiles(images: Tensor, orders: Tensor) -> Tensor:
    """A margin that does not divide by three stays in place."""
    count, channels, size = images.shape[:3]
    side, start = size // GRID, size % GRID // 2
    centre = (..., slice(start, start + GRID * side), slice(start, start + GRID * side))
    tiles = images[centre].reshape(count, channels, GRID, side, GRID, side).permute(0, 2, 4, 1, 3, 5)
    moved = tiles[torch.arange(count, device=images.device)[:, None], orders // GRID, orders % GRID]
    shuffled = images.clone()
    shuffled[centre] = moved.unflatten(1, (GRID, GRID)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
    return shuffled
