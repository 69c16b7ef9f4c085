"""Training on a frozen encoder: its pooled features are computed once, and a neck learns from them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ssel.batch import evaluation_batches
from ssel.domain import Domain
from ssel.encoders import Encoded, EncoderChoice, build_encoder
from ssel.hardware import Hardware
from ssel.store import FeatureStore

NECK_WIDTH = 128  # a step stays in the CPU's cache; 256 validated no better on PACS


class FrozenEncoder(nn.Module):
    """Images to pooled features [B, F]."""

    def __init__(self, choice: EncoderChoice, hardware: Hardware) -> None:
        super().__init__()
        self.encoder = build_encoder(choice, hardware).requires_grad_(False).eval()
        self.image_size, self.hardware = choice.image_size, hardware

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images).features.float()

    def features(self, domain: Domain) -> Tensor:
        """Of the whole, unaugmented images; on the host."""
        parts = []
        for images in evaluation_batches(domain, self.image_size, self.hardware):
            with self.hardware.autocast():
                # Copied, since a class token is a view that would keep every other token alive.
                parts.append(self(images).clone())
        return torch.cat(parts).cpu()

    def embed_all(self, domains: Mapping[str, Domain]) -> dict[str, Domain]:
        return {
            name: replace(domain, store=FeatureStore(self.features(domain)), rows=np.arange(len(domain)))
            for name, domain in domains.items()
        }


class Neck(nn.Module):
    """Standardises and projects features, to no fewer values than classes: ERM on it is a linear probe."""

    def __init__(self, input_width: int, classes: int) -> None:
        super().__init__()
        self.map_width = self.feature_width = width = max(NECK_WIDTH, classes)
        self.layers = nn.Sequential(nn.BatchNorm1d(input_width, affine=False), nn.Linear(input_width, width))

    def forward(self, features: Tensor) -> Encoded:
        projected = self.layers(features)
        return Encoded(projected[:, :, None, None], projected)


def feature_width(domains: Mapping[str, Domain]) -> int | None:
    """None if the domains hold images."""
    store = next(iter(domains.values())).store
    return store.values.shape[1] if isinstance(store, FeatureStore) else None
