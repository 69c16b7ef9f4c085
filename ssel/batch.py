"""Batches of training and evaluation images, assembled on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ssel import workers
from ssel.augment import Views, random_views, whole_views
from ssel.config import TrainConfig
from ssel.domain import Domain
from ssel.hardware import Hardware
from ssel.sampling import Sampler, Stream, generator
from ssel.transforms import render


@dataclass(frozen=True)
class Batch:
    """Rows are domain-major, with as many from each domain, so shapes never vary."""

    images: Tensor  # [B, 3, S, S] in [0, 1]
    labels: Tensor  # [B]
    domains: Tensor  # [B]: source domains, numbered in the order of their names


class TrainingBatches:
    """This worker's part of any step's batch. The parts add up to the same batch at any worker count."""

    def __init__(
        self, domains: Sequence[Domain], config: TrainConfig, image_size: int, seed: int, hardware: Hardware
    ) -> None:
        self.domains, self.config, self.image_size = domains, config, image_size
        self.seed, self.hardware = seed, hardware
        self.sampler = Sampler([len(d) for d in domains], config.batch_size, config.domains_per_step, seed)

    def __getitem__(self, step: int) -> Batch:
        numbers, positions = self.sampler.draw(step)
        drawn = [self.domains[number].take(own) for number, own in zip(numbers, positions, strict=True)]
        share = workers.share(self.config.batch_size)
        parts = [domain.take(share) for domain in drawn]

        sizes = np.concatenate([domain.store.sizes[domain.rows] for domain in drawn])
        views = random_views(sizes, self.config.augment, generator(self.seed, Stream.AUGMENT, step))
        views = views.take(np.arange(positions.size).reshape(positions.shape)[:, share].ravel())
        images = _show(parts, views, self.image_size, self.hardware)

        tags = np.stack([np.concatenate([part.labels for part in parts]), numbers.repeat(len(parts[0]))])
        return Batch(images, *self.hardware.send(tags))


def evaluation_batches(
    domain: Domain, batch_size: int, image_size: int, hardware: Hardware
) -> Iterator[Tensor]:
    """The domain's images in order, whole and unaugmented."""
    for start in range(0, len(domain), batch_size):
        part = domain.take(slice(start, start + batch_size))
        yield _show([part], whole_views(part.store.sizes[part.rows]), image_size, hardware)


def _show(parts: Sequence[Domain], views: Views, image_size: int, hardware: Hardware) -> Tensor:
    height, width = views.boxes[:, 2:].max(axis=0).tolist()
    crops = torch.empty(len(views.boxes), height, 3 * width, dtype=torch.uint8, device=hardware.device)
    boxes = np.split(views.boxes, len(parts))
    for part, own_boxes, own_crops in zip(parts, boxes, crops.chunk(len(parts)), strict=True):
        read = part.store.read(part.rows, own_boxes, hardware)
        own_crops[:, : read.shape[1], : read.shape[2]] = read
    return render(crops, views, image_size, hardware)
