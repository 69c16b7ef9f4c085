"""What batches are drawn from, in memory, on disk or on a GPU: decoded images, or their features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from ssel.hardware import Hardware


@dataclass(frozen=True, eq=False)
class ImageStore:
    """Images of any sizes in one flat array."""

    pixels: np.ndarray | Tensor  # uint8: each image's [H, W, 3] in turn, then `padding(sizes)` spare bytes
    sizes: np.ndarray  # [N, 2]: height, width

    @staticmethod
    def padding(sizes: np.ndarray) -> int:
        """`read` takes lines of one length from all images, so it may run past the last image."""
        return 3 * int(sizes[:, 1].max())

    @classmethod
    def of(cls, images: list[np.ndarray]) -> "ImageStore":
        sizes = np.array([image.shape[:2] for image in images])
        spare = np.zeros(cls.padding(sizes), np.uint8)
        return cls(np.concatenate([*(image.ravel() for image in images), spare]), sizes)

    @cached_property
    def _offsets(self) -> np.ndarray:
        lengths = 3 * self.sizes.prod(axis=1, dtype=np.int64)
        return lengths.cumsum() - lengths

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes

    @property
    def on_host(self) -> bool:
        return isinstance(self.pixels, np.ndarray)

    def to(self, device: torch.device) -> "ImageStore":
        return replace(self, pixels=torch.tensor(self.pixels, device=device))

    def read(self, rows: np.ndarray, boxes: np.ndarray, hardware: Hardware) -> Tensor:
        """Cut `boxes` ([n, 4]: top, left, height, width) out of images `rows`, as [n, H, 3 W].

        H and W are those of the largest box. What lies beyond a smaller box is arbitrary.
        """
        top, left, height, width = boxes.T[:, :, None]
        lines = top + np.minimum(np.arange(height.max()), height - 1)
        starts = self._offsets[rows, None] + 3 * (lines * self.sizes[rows, 1:] + left)
        line_bytes = 3 * int(width.max())
        if isinstance(self.pixels, np.ndarray):
            return torch.from_numpy(sliding_window_view(self.pixels, line_bytes)[starts])
        return self.pixels.unfold(0, line_bytes, 1)[hardware.send(starts)]


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """A frozen encoder's pooled features of each image."""

    values: Tensor  # [N, F] float32

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def on_host(self) -> bool:
        return self.values.is_cpu

    def to(self, device: torch.device) -> "FeatureStore":
        return FeatureStore(self.values.to(device))

    def read(self, rows: np.ndarray, hardware: Hardware) -> Tensor:
        return self.values.index_select(0, torch.from_numpy(rows) if self.on_host else hardware.send(rows))


Store = ImageStore | FeatureStore
