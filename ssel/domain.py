"""A domain's labelled images, and their seeded split into training and validation."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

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

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray | slice) -> "Domain":
        return replace(self, rows=self.rows[which], labels=self.labels[which], keys=self.keys[which])


DomainLike = Domain | tuple[Tensor, Tensor]


def as_domain(data: DomainLike) -> Domain:
    return data if isinstance(data, Domain) else Domain.from_tensors(*data)


def split(sources: Mapping[str, Domain], seed: int) -> tuple[dict[str, Domain], dict[str, Domain]]:
    """Split every class of every source 80/20, by the seed and the images' content alone.

    Copies of an image stay on one side, also across domains. A domain too small to spare an image is
    absent from the validation part.
    """
    names = sorted(sources)
    ordered = [sources[name].take(np.lexsort((sources[name].labels, sources[name].keys))) for name in names]
    is_validation = choose_validation(
        np.concatenate([domain.keys for domain in ordered]),
        np.concatenate([domain.labels for domain in ordered]),
        np.repeat(np.arange(len(ordered)), [len(domain) for domain in ordered]),
        seed,
    )
    masks = np.split(is_validation, np.cumsum([len(domain) for domain in ordered])[:-1])
    parts = list(zip(names, ordered, masks, strict=True))
    training = {name: domain.take(~mask) for name, domain, mask in parts}
    validation = {name: domain.take(mask) for name, domain, mask in parts if mask.any()}
    if not validation:
        raise InputError("No image is left for validation: some class needs 2 different images in a source.")
    return training, validation


def choose_validation(keys: np.ndarray, labels: np.ndarray, domains: np.ndarray, seed: int) -> np.ndarray:
    distinct, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(_shuffle_keys(distinct, seed))
    chosen = np.zeros(len(distinct), bool)
    for domain in np.unique(domains):
        # An image that several domains hold is dealt by the first of them.
        own = order[domains[first[order]] == domain]
        own_labels = labels[first[own]]
        classes = [own[own_labels == label] for label in np.unique(own_labels)]
        for members in classes:
            chosen[members[: round(VALIDATION_SHARE * len(members))]] = True
        largest = max(classes, key=len, default=own)
        if len(largest) >= 2:
            chosen[largest[0]] = True
    for domain in np.unique(domains):
        # Only a domain made of other domains' images can have lost all of them to validation.
        if chosen[members := copy_of[domains == domain]].all():
            chosen[members] = False
    return chosen[copy_of]


def _shuffle_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64's finaliser: a bijection, so that each seed orders the keys in a new way."""
    mixed = keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
