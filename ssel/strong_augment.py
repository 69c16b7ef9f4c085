"""Augmentations beyond DomainBed's, for a whole batch on the device: warps, tone curves and erasing."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ssel.config import AugmentConfig
from ssel.hardware import Hardware

# The columns of one image's numbers.
WARP, TONE, ERASED = slice(0, 4), slice(4, 7), slice(7, 11)


def draw_changes(count: int, config: AugmentConfig, rng: np.random.Generator) -> np.ndarray | None:
    if not (config.rotate or config.tone or config.erase):
        return None
    angle, shear = np.radians(rng.uniform(-config.rotate, config.rotate, (2, count)) * [[1], [0.5]])
    warp = [np.cos(angle), -np.sin(angle + shear), np.sin(angle), np.cos(angle + shear)]
    kind = np.where(rng.random(count) < config.tone, rng.integers(3, size=count), -1)
    tone = [
        np.where(kind == 0, rng.uniform(0, 1, count), 2),  # brighter values are inverted
        np.where(kind == 1, rng.integers(2, 17, count), 0),  # levels; 0 keeps them all
        np.where(kind == 2, 2 ** rng.uniform(-1.5, 1.5, count), 1),  # gamma
    ]
    extents = rng.uniform(0.15, 0.55, (2, count)) * (rng.random(count) < config.erase)
    corners = rng.random((2, count)) * (1 - extents)
    return np.column_stack([*warp, *tone, *corners, *(corners + extents)]).astype(np.float32)


def apply_changes(images: Tensor, changes: np.ndarray, config: AugmentConfig, hardware: Hardware) -> Tensor:
    numbers, size = hardware.send(changes), images.shape[-1]
    if config.rotate:
        matrices = torch.nn.functional.pad(numbers[:, WARP].reshape(-1, 2, 2), (0, 1))
        # float32, since bf16 cannot tell neighbouring pixels apart.
        grid = affine_grid(matrices, list(images.shape), align_corners=False)
        images = grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False).to(
            images.dtype
        )
    if config.tone:
        threshold, levels, gamma = numbers[:, TONE].T[:, :, None, None, None].to(images.dtype)
        images = torch.where(images > threshold, 1 - images, images).clamp_(0, 1).pow_(gamma)
        images = torch.where(levels > 0, (images * levels).round_() / levels, images)
    if config.erase:
        top, left, bottom, right = numbers[:, ERASED].T[:, :, None, None, None]
        places = (torch.arange(size, device=images.device) + 0.5) / size
        inside = (places[:, None] > top) & (places[:, None] < bottom) & (places > left) & (places < right)
        images = images.masked_fill(inside, 0.5)
    return images
