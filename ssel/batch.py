"""Batches of training and evaluation images, assembled on the device."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from ssel import workers
from ssel.augment import Views, random_views, whole_views
from ssel.config import TrainConfig
from ssel.domain import Domain
from ssel.hardware import Hardware
from ssel.pool import Pool
from ssel.sampling import Sampler, Stream, generator
from ssel.store import FeatureStore, ImageStore
from ssel.strong_augment import apply_changes
from ssel.transforms import render

Item = TypeVar("Item")

Pick = Callable[[np.ndarray, Pool, np.random.Generator], np.ndarray]

READ_AHEAD = 2
SEEDS = 2**32  # users' seeds are below this


class Batch(NamedTuple):
    """Rows are domain-major, with as many from each domain, so shapes never vary."""

    inputs: Tensor  # images [B, 3, S, S] in [0, 1], or a frozen encoder's features [B, F]
    labels: Tensor  # [B], or shares of each class [B, C] once they are blended or smoothed
    domains: Tensor  # [B]: source domains, numbered in the order of their names
    step: Tensor  # counted from 0; a tensor, so that a schedule needs no branch
    domain_count: int  # in this batch
    ids: Tensor | None = None  # [B]: in the `Pool`
    draw: Tensor | None = None  # a random whole number for the step, the same on every worker
    unlabelled: "Batch | None" = None  # target images, for adaptation
    weights: Tensor | None = None  # [B]: of each image's task loss
    puzzles: Tensor | None = None  # [B]: how each image's tiles were shuffled

    @property
    def drawn_domains(self) -> Tensor:
        return self.domains.reshape(self.domain_count, -1)[:, 0]

    def part(self, domains: slice | Tensor = slice(None), images: slice = slice(None)) -> "Batch":
        """The same `images` of each of `domains`."""

        def rows(values: Tensor) -> Tensor:
            return values.unflatten(0, (self.domain_count, -1))[domains][:, images]

        labels = rows(self.labels)
        return self._replace(
            inputs=rows(self.inputs).flatten(0, 1),
            labels=labels.flatten(0, 1),
            domains=rows(self.domains).flatten(),
            ids=None if self.ids is None else rows(self.ids).flatten(),
            weights=None if self.weights is None else rows(self.weights).flatten(),
            domain_count=len(labels),
        )

    def turned(self) -> "Batch":
        """With a random domain last."""
        turn = self.step if self.draw is None else self.draw
        return self.part((torch.arange(self.domain_count, device=turn.device) + turn) % self.domain_count)


class TrainingBatches:
    """This worker's part of any step's batch. The parts add up to the same batch at any worker count."""

    def __init__(
        self,
        domains: Sequence[Domain],
        config: TrainConfig,
        image_size: int,
        seed: int,
        hardware: Hardware,
        unlabelled: Domain | None = None,
        pick: Pick | None = None,
    ) -> None:
        self.domains, self.config, self.image_size = domains, config, image_size
        self.seed, self.hardware, self.pool, self.pick = seed, hardware, Pool(domains), pick
        labels = [domain.labels for domain in domains] if config.balance_classes else []
        self.sampler = Sampler([*map(len, domains)], config.batch_size, config.domains_per_step, seed, labels)
        self.sizes = _sizes(domains) if isinstance(domains[0].store, ImageStore) else None
        self.unlabelled = None
        if unlabelled is not None:
            self.unlabelled = TrainingBatches([unlabelled], config, image_size, seed + SEEDS, hardware)

    def over(self, steps: range, size: int | None = None) -> Iterator[Batch]:
        targets = self.unlabelled.over(steps, size) if self.unlabelled else repeat(None)
        read = _ahead(self._read_step, steps, self.domains[0], self.hardware)
        for (stored, views, tags), unlabelled in zip(read, targets, strict=False):
            inputs = _show(stored, views, size or self.image_size, self.hardware)
            if views and views.changes is not None:
                inputs = apply_changes(inputs, views.changes, self.config.augment, self.hardware)
            labels, domains, ids, places, step, draw = self.hardware.send(tags)
            inputs = inputs[places] if self.pick else inputs
            yield Batch(
                inputs, labels, domains, step[0], self.sampler.domains_per_step, ids, draw[0], unlabelled
            )

    def _read_step(self, step: int) -> tuple[Tensor, Views | None, np.ndarray]:
        pool, rng = self.pool, generator(self.seed, Stream.METHOD, step)
        numbers, positions = self.sampler.draw(step)
        ids, draw = positions + pool.starts[numbers, None], rng.integers(2**31)
        if self.pick:
            ids = self.pick(ids, pool, rng)
        rows = np.arange(ids.size).reshape(ids.shape)[:, workers.share(self.config.batch_size)].ravel()
        own = ids.ravel()[rows]
        domains = pool.domains[own]
        # Each store is read once, also if a method has picked images of any domain for any place.
        order = np.argsort(domains, kind="stable")
        parts = [
            self.domains[n].take(own[domains == n] - pool.starts[n]) for n in np.unique(domains).tolist()
        ]
        views = None
        if self.sizes is not None:
            rng = generator(self.seed, Stream.AUGMENT, step)
            views = random_views(self.sizes[ids.ravel()], self.config.augment, rng).take(rows[order])
        tags = [
            pool.labels[own],
            domains,
            own,
            order.argsort(),
            np.full(len(own), step),
            np.full(len(own), draw),
        ]
        return _read(parts, views, self.hardware), views, np.stack(tags)


def evaluation_batch_size(image_size: int, hardware: Hardware) -> int:
    # A GPU wants large batches; a CPU wants activations that stay in its cache.
    images_at_224_px = 128 if hardware.is_gpu else 8
    return min(max(images_at_224_px * 224**2 // image_size**2, 1), 1024)


def evaluation_batches(
    domain: Domain, image_size: int, hardware: Hardware, scale: int = 1
) -> Iterator[Tensor]:
    """The domain's images in order, whole and unaugmented."""
    size = (
        4096
        if isinstance(domain.store, FeatureStore)
        else scale * evaluation_batch_size(image_size, hardware)
    )

    def read(start: int) -> tuple[Tensor, Views | None]:
        parts = [domain.take(slice(start, start + size))]
        views = whole_views(_sizes(parts)) if isinstance(domain.store, ImageStore) else None
        return _read(parts, views, hardware), views

    for stored, views in _ahead(read, range(0, len(domain), size), domain, hardware):
        yield _show(stored, views, image_size, hardware)


def _sizes(parts: Sequence[Domain]) -> np.ndarray:
    return np.concatenate([cast(ImageStore, part.store).sizes[part.rows] for part in parts])


def _read(parts: Sequence[Domain], views: Views | None, hardware: Hardware) -> Tensor:
    """One tensor of the parts' crops, or of their features if there are no views, where the stores are."""
    if views is None:
        return torch.cat([cast(FeatureStore, part.store).read(part.rows, hardware) for part in parts])
    on_host, start = parts[0].store.on_host, 0
    height, width = views.boxes[:, 2:].max(axis=0).tolist()
    crops = torch.empty(
        (len(views.boxes), height, 3 * width),
        dtype=torch.uint8,
        device="cpu" if on_host else hardware.device,
        pin_memory=on_host and hardware.is_gpu,
    )
    for part in parts:
        rows = slice(start, start := start + len(part))
        read = cast(ImageStore, part.store).read(part.rows, views.boxes[rows], hardware)
        crops[rows, : read.shape[1], : read.shape[2]] = read
    return crops


def _show(stored: Tensor, views: Views | None, image_size: int, hardware: Hardware) -> Tensor:
    stored = hardware.send(stored)
    return stored if views is None else render(stored, views, image_size, hardware)


def _ahead(read: Callable[[int], Item], numbers: range, like: Domain, hardware: Hardware) -> Iterator[Item]:
    """Data that does not live on the device is read by another thread while the device computes."""
    if hardware.device.type == "cpu" or not like.store.on_host:
        yield from map(read, numbers)
        return
    with ThreadPoolExecutor(1, initializer=hardware.make_current) as reader:
        coming: deque[Future[Item]] = deque()
        for number in numbers:
            coming.append(reader.submit(read, number))
            if len(coming) > READ_AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
