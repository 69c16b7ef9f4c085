"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

In float32 a CPU's direct convolution already runs at its multipliers' peak, so the gain must be in the count.
"""

import math
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

TILE, PATCH = 4, 6  # the sides of an output tile, and of the input that it sees
LEAST_CHANNELS = 64  # below this, the transforms cost more than the products save
LEAST_FILL = 0.6  # the share of the tiles that must lie inside the map
TILES_AT_ONCE = 200  # few enough to stay in the cache, and enough to repay reading the kernels

# B^T, G and A^T in the paper.
_FROM_PATCH = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FROM_KERNEL = torch.tensor(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_TO_TILE = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def _on_both_axes(matrix: Tensor, values: Tensor) -> Tensor:
    """[n, n, ...] to [m, m, rest], for a matrix [m, n]."""
    rows, columns = matrix.shape
    return matrix.expand(rows, -1, -1).bmm((matrix @ values.reshape(columns, -1)).view(rows, columns, -1))


class WinogradConv(nn.Module):
    """Stands in for a trained convolution, on the CPU and without gradients."""

    def __init__(self, direct: nn.Conv2d) -> None:
        super().__init__()
        self.direct = direct

    @staticmethod
    def suits(layer: nn.Module) -> bool:
        return (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and min(layer.in_channels, layer.out_channels) >= LEAST_CHANNELS
        )

    @cached_property
    def kernels(self) -> Tensor:
        """[36, inputs, outputs]"""
        weight = self.direct.weight.detach().permute(2, 3, 1, 0)
        return _on_both_axes(_FROM_KERNEL, weight).view(-1, *weight.shape[2:])

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        down, across = math.ceil(height / TILE), math.ceil(width / TILE)
        if height * width < LEAST_FILL * down * across * TILE**2:
            return self.direct(maps)
        margins = (0, 0, 1, TILE * across + 1 - width, 1, TILE * down + 1 - height)
        outputs = maps.new_empty(count, down, TILE, across, TILE, self.direct.out_channels)
        images = max(TILES_AT_ONCE // (down * across), 1)
        for part, output in zip(maps.split(images), outputs.split(images), strict=True):
            patches = pad(part.permute(0, 2, 3, 1), margins).unfold(1, PATCH, TILE).unfold(2, PATCH, TILE)
            spectra = _on_both_axes(_FROM_PATCH, patches.permute(4, 5, 0, 1, 2, 3))
            products = spectra.view(PATCH**2, -1, part.shape[1]).bmm(self.kernels)  # [36, tiles, outputs]
            if self.direct.bias is not None:
                products[PATCH + 1] += self.direct.bias  # every pixel of a tile takes this product once
            tiles = _on_both_axes(_TO_TILE, products).view(TILE, TILE, len(part), down, across, -1)
            output.copy_(tiles.permute(2, 3, 0, 4, 1, 5))
        joined = outputs.view(count, TILE * down, TILE * across, -1)
        return joined[:, :height, :width].contiguous().permute(0, 3, 1, 2)
