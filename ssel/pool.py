"""The training images of all source domains under one numbering, for methods that choose a step's images."""

from collections.abc import Sequence

import numpy as np

from ssel.domain import Domain


class Pool:
    def __init__(self, domains: Sequence[Domain]) -> None:
        sizes = [len(domain) for domain in domains]
        self.starts = np.cumsum([0, *sizes])  # of each domain's ids, then the total
        self.labels = np.concatenate([domain.labels for domain in domains])
        self.domains = np.repeat(np.arange(len(domains)), sizes)
        self._members: dict[tuple[int, int], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def members(self, domain: int, label: int) -> np.ndarray:
        if (domain, label) not in self._members:
            start, stop = self.starts[domain : domain + 2]
            self._members[domain, label] = start + np.flatnonzero(self.labels[start:stop] == label)
        return self._members[domain, label]
