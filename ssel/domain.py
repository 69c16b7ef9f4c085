"""A domain's labelled images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssel.errors import InputError
from ssel.store import ImageStore, Store

VALIDATION_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Domain:
    store: Store
    rows: np.ndarray  # [n]: where each image is in the store
    labels: np.ndarray  # [n]: class numbers; -1 for a class that the model does not have
    keys: np.ndarray  # [n] uint64: a hash of each image's content
    groups: np.ndarray | None = None  # [n] uint64: images with the same value stay on one side of the split
    is_validation: np.ndarray | None = None  # [n] bool: a given split, in place of the seeded one

    @classmethod
    def from_tensors(cls, images: Tensor | np.ndarray, labels: Tensor | np.ndarray) -> "Domain":
        """`images` is [N, 3, H, W] or [N, 1, H, W]: uint8, or floats in [0, 1]. `labels` counts from 0."""
        images, labels = torch.as_tensor(images).detach().cpu(), torch.as_tensor(labels).cpu()
        if images.ndim != 4 or images.shape[1] not in (1, 3) or images.numel() == 0:
            raise InputError(f"Images must have shape [N, 3, H, W] or [N, 1, H, W], not {[*images.shape]}.")
        if labels.shape != images.shape[:1] or labels.is_floating_point() or labels.min() < 0:
            raise InputError(f"Labels must be {len(images)} whole numbers, one per image, counted from 0.")
        if images.dtype != torch.uint8:
            if not (images.is_floating_point() and images.min() >= 0 and images.max() <= 1):
                raise InputError("Images must be uint8, or floats in [0, 1]. The encoder normalises them.")
            images = (images.float() * 255).round().byte()
        pixels = list(images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().numpy())
        keys = [int.from_bytes(hashlib.sha256(image).digest()[:8]) for image in pixels]
        return cls(
            ImageStore.of(pixels), np.arange(len(pixels)), labels.long().numpy(), np.array(keys, np.uint64)
        )

    @classmethod
    def from_pixels(cls, images: Sequence[np.ndarray]) -> "Domain":
        """Decoded images to run a model on, so their labels and keys mean nothing."""
        rows = np.arange(len(images))
        return cls(ImageStore.of([*images]), rows, rows, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray | slice) -> "Domain":
        arrays: dict[str, Any] = {
            name: own for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, **{name: own[which] for name, own in arrays.items()})


DomainLike = Domain | tuple[Tensor, Tensor]


def as_domain(data: DomainLike) -> Domain:
    return data if isinstance(data, Domain) else Domain.from_tensors(*data)


def without_labels(data: DomainLike | Tensor) -> Domain:
    """In the order of the images' content, since any other order could betray the classes."""
    domain = as_domain((data, torch.zeros(len(data), dtype=torch.long)) if isinstance(data, Tensor) else data)
    order = np.argsort(domain.keys)
    return Domain(domain.store, domain.rows[order], np.zeros(len(order), int), domain.keys[order])
