"""Resizing, flips and colour for a whole batch on the training device, as matrix products."""

import numpy as np
import torch
from torch import Tensor

from ssel.augment import LUMA, Views
from ssel.hardware import Hardware


def render(crops: Tensor, views: Views, size: int, hardware: Hardware) -> Tensor:
    """uint8 crops [B, H, 3 W] from `ImageStore.read` to images [B, 3, size, size] in [0, 1]."""
    count, height, width = len(crops), crops.shape[1], crops.shape[2] // 3
    geometry = np.column_stack([views.boxes[:, 2:], views.flipped]).astype(np.float32)
    heights, widths, flipped = hardware.send(geometry).T[:, :, None, None]  # each [B, 1, 1]
    fractions = (torch.arange(size, device=hardware.device) + 0.5) / size
    down = _resampling(heights, fractions, height).to(hardware.dtype)
    across = _resampling(widths, (flipped - fractions).abs(), width).div_(255).to(hardware.dtype)

    # Each product moves the axis that it resizes to the end, so no step needs a transposed copy.
    columns = torch.bmm(crops.to(hardware.dtype).mT, down).view(count, width, 3 * size)
    images = torch.bmm(columns.mT, across).view(count, 3, size * size)
    if views.colors is not None:
        images = _recolor(images, views.colors, hardware)
    return images.clamp_(0, 1).view(count, 3, size, size)


def _resampling(lengths: Tensor, fractions: Tensor, padded_length: int) -> Tensor:
    """Pillow's antialiased bilinear filter as [B, padded_length, size]; zero beyond each image's length."""
    centres = torch.arange(padded_length, device=lengths.device)[:, None] + 0.5
    reach = (lengths / fractions.shape[-1]).clamp(min=1)
    weights = (centres - fractions * lengths).abs_().neg_().add_(reach).clamp_(min=0).mul_(centres < lengths)
    return weights.div_(weights.sum(dim=1, keepdim=True))


def _recolor(images: Tensor, colors: np.ndarray, hardware: Hardware) -> Tensor:
    mix = hardware.send(np.ascontiguousarray(colors[:, :, :3])).to(images.dtype)
    from_means = hardware.send((colors[:, :, 3:] * LUMA).astype(np.float32)).to(images.dtype)
    offsets = torch.bmm(from_means, images.mean(dim=2, keepdim=True))
    return torch.bmm(mix, images).add_(offsets)
