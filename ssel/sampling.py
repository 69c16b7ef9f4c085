"""Which images a step trains on. A function of the seed and the step, so it has no state to save."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Independent sources of randomness under one seed."""

    ORDER = 1
    DOMAINS = 2
    AUGMENT = 3
    TORCH = 4
    METHOD = 5
    SUBSET = 6


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


class Sampler:
    """Walks through each domain in shuffled passes; smaller domains come round sooner."""

    def __init__(
        self,
        sizes: Sequence[int],
        batch_size: int,
        domains_per_step: int,
        seed: int,
        balanced_labels: Sequence[np.ndarray] = (),
    ) -> None:
        """With each domain's labels, its classes take turns."""
        self.batch_size, self.seed = batch_size, seed
        self.classes = [[np.flatnonzero(own == label) for label in np.unique(own)] for own in balanced_labels]
        # A balanced pass holds as many images of every class.
        self.sizes = [
            size + -size % len(own) for size, own in zip(sizes, self.classes, strict=False)
        ] or sizes
        self.domains_per_step = min(domains_per_step, len(sizes))
        self._latest_pass: dict[int, tuple[int, np.ndarray]] = {}

    def draw(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The step's domains [D], and the positions of its images in each of them [D, batch_size]."""
        domains = np.arange(len(self.sizes))
        if self.domains_per_step < len(domains):
            rng = generator(self.seed, Stream.DOMAINS, step)
            domains = np.sort(rng.choice(domains, self.domains_per_step, replace=False))
        return domains, np.stack([self._positions(domain, step) for domain in domains.tolist()])

    def _positions(self, domain: int, step: int) -> np.ndarray:
        size = self.sizes[domain]
        first_pass, start = divmod(step * self.batch_size, size)
        stop = start + self.batch_size
        passes = [self._order(domain, first_pass + offset) for offset in range(-(-stop // size))]
        return (passes[0] if len(passes) == 1 else np.concatenate(passes))[start:stop]

    def _order(self, domain: int, number: int) -> np.ndarray:
        if domain not in self._latest_pass or self._latest_pass[domain][0] != number:
            rng = generator(self.seed, Stream.ORDER, domain, number)
            order = self._balanced(domain, rng) if self.classes else rng.permutation(self.sizes[domain])
            self._latest_pass[domain] = number, order
        return self._latest_pass[domain][1]

    def _balanced(self, domain: int, rng: np.random.Generator) -> np.ndarray:
        turns = self.sizes[domain] // len(self.classes[domain])
        drawn = [np.resize(rng.permutation(members), turns) for members in self.classes[domain]]
        return rng.permuted(np.stack(drawn, axis=1), axis=1).ravel()
