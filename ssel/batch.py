"""Batches of training and evaluation images, assembled on the device."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from ssel import workers
from ssel.augment import Views, random_views, whole_views
from ssel.config import TrainConfig
from ssel.domain import Domain
from ssel.hardware import Hardware
from ssel.sampling import Sampler, Stream, generator
from ssel.store import FeatureStore, ImageStore
from ssel.strong_augment import apply_changes
from ssel.transforms import render

Item = TypeVar("Item")

READ_AHEAD = 2


class Batch(NamedTuple):
    """Rows are domain-major, with as many from each domain, so shapes never vary."""

    inputs: Tensor  # images [B, 3, S, S] in [0, 1], or a frozen encoder's features [B, F]
    labels: Tensor  # [B], or shares of each class [B, C] once they are blended or smoothed
    domains: Tensor  # [B]: source domains, numbered in the order of their names
    step: Tensor  # counted from 0; a tensor, so that a schedule needs no branch
    domain_count: int  # in this batch

    @property
    def drawn_domains(self) -> Tensor:
        return self.domains.view(self.domain_count, -1)[:, 0]


class TrainingBatches:
    """This worker's part of any step's batch. The parts add up to the same batch at any worker count."""

    def __init__(
        self, domains: Sequence[Domain], config: TrainConfig, image_size: int, seed: int, hardware: Hardware
    ) -> None:
        self.domains, self.config, self.image_size = domains, config, image_size
        self.seed, self.hardware = seed, hardware
        labels = [domain.labels for domain in domains] if config.balance_classes else []
        self.sampler = Sampler([*map(len, domains)], config.batch_size, config.domains_per_step, seed, labels)

    def over(self, steps: range) -> Iterator[Batch]:
        for (stored, views), tags in _ahead(self._read_step, steps, self.domains[0], self.hardware):
            inputs = _show(stored, views, self.image_size, self.hardware)
            if views and views.changes is not None:
                inputs = apply_changes(inputs, views.changes, self.config.augment, self.hardware)
            labels, domains, step = self.hardware.send(tags)
            yield Batch(inputs, labels, domains, step[0], self.sampler.domains_per_step)

    def _read_step(self, step: int) -> tuple[tuple[Tensor, Views | None], np.ndarray]:
        numbers, positions = self.sampler.draw(step)
        drawn = [self.domains[number].take(own) for number, own in zip(numbers, positions, strict=True)]
        share = workers.share(self.config.batch_size)
        parts = [domain.take(share) for domain in drawn]

        def augment() -> Views:
            rng = generator(self.seed, Stream.AUGMENT, step)
            own_rows = np.arange(positions.size).reshape(positions.shape)[:, share].ravel()
            return random_views(_sizes(drawn), self.config.augment, rng).take(own_rows)

        labels = np.concatenate([part.labels for part in parts])
        tags = np.stack([labels, numbers.repeat(len(parts[0])), np.full(len(labels), step)])
        return _read(parts, augment, self.hardware), tags


def evaluation_batches(domain: Domain, image_size: int, hardware: Hardware) -> Iterator[Tensor]:
    """The domain's images in order, whole and unaugmented."""
    # A GPU wants large batches; a CPU wants activations that stay in its cache.
    images_at_224_px = 128 if hardware.is_gpu else 8
    size = min(max(images_at_224_px * 224**2 // image_size**2, 1), 1024)
    size = 4096 if isinstance(domain.store, FeatureStore) else size

    def read(start: int) -> tuple[Tensor, Views | None]:
        parts = [domain.take(slice(start, start + size))]
        return _read(parts, lambda: whole_views(_sizes(parts)), hardware)

    for stored, views in _ahead(read, range(0, len(domain), size), domain, hardware):
        yield _show(stored, views, image_size, hardware)


def _sizes(parts: Sequence[Domain]) -> np.ndarray:
    return np.concatenate([cast(ImageStore, part.store).sizes[part.rows] for part in parts])


def _read(
    parts: Sequence[Domain], draw_views: Callable[[], Views], hardware: Hardware
) -> tuple[Tensor, Views | None]:
    """One tensor of the parts' features or crops, where the stores are."""
    if isinstance(parts[0].store, FeatureStore):
        return torch.cat([cast(FeatureStore, part.store).read(part.rows, hardware) for part in parts]), None
    views, on_host = draw_views(), parts[0].store.on_host
    height, width = views.boxes[:, 2:].max(axis=0).tolist()
    crops = torch.empty(
        (len(views.boxes), height, 3 * width),
        dtype=torch.uint8,
        device="cpu" if on_host else hardware.device,
        pin_memory=on_host and hardware.is_gpu,
    )
    boxes = np.split(views.boxes, len(parts))
    for part, own_boxes, own_crops in zip(parts, boxes, crops.chunk(len(parts)), strict=True):
        read = cast(ImageStore, part.store).read(part.rows, own_boxes, hardware)
        own_crops[:, : read.shape[1], : read.shape[2]] = read
    return crops, views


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
