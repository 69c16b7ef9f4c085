"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

In float32 a CPU's direct convolution already runs at its multipliers' peak, so the gain must be in the count.
"""

import math
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.grad import conv2d_input, conv2d_weight

TILE, PATCH = 4, 6  # the sides of an output tile, and of the input that it sees
LEAST_CHANNELS = 64  # below this, the transforms cost more than the products save
LEAST_FILL = 0.6  # the share of the tiles that must lie inside the map
CHANNELS_PER_TILE = 6  # at most, over a batch; with fewer tiles, transforming the weight eats the gain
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
_FROM_MIRRORED_KERNEL = _FROM_KERNEL.flip(1)
_TO_TILE = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def _on_both_axes(matrix: Tensor, values: Tensor) -> Tensor:
    """[n, n, ...] to [m, m, rest], for a matrix [m, n]."""
    rows, columns = matrix.shape
    # Batches of thin products share out among threads better than one wide product does.
    halfway = matrix.expand(columns, -1, -1).bmm(values.reshape(columns, columns, -1).transpose(0, 1))
    return matrix.expand(rows, -1, -1).bmm(halfway.transpose(0, 1))


def _kernels(weight: Tensor, matrix: Tensor = _FROM_KERNEL) -> Tensor:
    """[outputs, inputs, 3, 3] to [36, inputs, outputs]. Inputs stay last in memory, as in the weight."""
    return _on_both_axes(matrix, weight.permute(2, 3, 0, 1)).view(PATCH**2, len(weight), -1).mT


def _tiles(maps: Tensor) -> tuple[int, int]:
    return math.ceil(maps.shape[2] / TILE), math.ceil(maps.shape[3] / TILE)


def _spectra(maps: Tensor, matrix: Tensor) -> Tensor:
    """[36, tiles, channels], of the tiles themselves or of their patches, as `matrix` takes them."""
    (down, across), side = _tiles(maps), matrix.shape[1]
    rim = (side - TILE) // 2
    margins = (0, 0, rim, TILE * across + rim - maps.shape[3], rim, TILE * down + rim - maps.shape[2])
    maps = maps.permute(0, 2, 3, 1)
    pieces = (pad(maps, margins) if any(margins) else maps).unfold(1, side, TILE).unfold(2, side, TILE)
    return _on_both_axes(matrix, pieces.permute(4, 5, 0, 1, 2, 3)).view(PATCH**2, -1, maps.shape[3])


def _convolve(
    maps: Tensor, kernels: Tensor, bias: Tensor | None, slopes: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The outputs, and the kernels' gradient if `slopes` is the outputs'."""
    (count, _, height, width), (down, across) = maps.shape, _tiles(maps)
    outputs = maps.new_empty(count, down, TILE, across, TILE, kernels.shape[2])
    gradient = None if slopes is None else kernels.new_empty(kernels.shape)
    images = max(TILES_AT_ONCE // (down * across), 1)
    for start in range(0, count, images):
        part = slice(start, start + images)
        products = (spectra := _spectra(maps[part], _FROM_PATCH)).bmm(kernels)  # [36, tiles, outputs]
        if bias is not None:
            products[PATCH + 1] += bias  # every pixel of a tile takes this product once
        tiles = _on_both_axes(_TO_TILE, products).view(TILE, TILE, -1, down, across, kernels.shape[2])
        outputs[part] = tiles.permute(2, 3, 0, 4, 1, 5)
        if slopes is not None and gradient is not None:
            gradient.baddbmm_(spectra.mT, _spectra(slopes[part], _TO_TILE.T), beta=int(start > 0))
    joined = outputs.view(count, TILE * down, TILE * across, -1)[:, :height, :width].permute(0, 3, 1, 2)
    # Detached, since autograd forbids changing a view of an inner tensor in place.
    return joined.contiguous(memory_format=torch.channels_last).detach(), gradient


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(maps if weight.requires_grad else None, weight)
        ctx.shape = maps.shape
        return _convolve(maps, _kernels(weight), bias)[0]

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        _, wants_weight, wants_bias = ctx.needs_input_grad
        of_bias = slopes.sum(dim=(0, 2, 3)) if wants_bias else None
        if torch.is_grad_enabled():  # for a second derivative
            direct = conv2d_weight(maps, weight.shape, slopes, padding=1) if wants_weight else None
            return conv2d_input(ctx.shape, weight, slopes, padding=1), direct, of_bias
        # The slopes' convolution with the mirrored weight gives both gradients from one transform of them.
        mirrored = _kernels(weight, _FROM_MIRRORED_KERNEL).mT
        of_maps, of_kernels = _convolve(slopes, mirrored, None, maps)
        if of_kernels is None:
            return of_maps, None, of_bias
        of_weight = _on_both_axes(_FROM_MIRRORED_KERNEL.T, of_kernels)
        return of_maps, of_weight.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1), of_bias


class WinogradConv(nn.Conv2d):
    """Convolves directly wherever that is as fast: on small maps, in half precision, and off the CPU."""

    is_final = False  # then the weight never changes, and is transformed once

    @cached_property
    def kernels(self) -> Tensor:
        return _kernels(self.weight.detach()).contiguous()

    def forward(self, maps: Tensor) -> Tensor:
        if not self._gains_on(maps):
            return super().forward(maps)
        if self.is_final:
            return _convolve(maps, self.kernels, self.bias)[0]
        return _Convolution.apply(maps, self.weight, self.bias)

    def _gains_on(self, maps: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
            return False
        if not (maps.is_cpu and maps.dtype == torch.float32 and maps.ndim == 4):
            return False
        tiles = math.prod(_tiles(maps))
        repays_kernels = self.is_final or CHANNELS_PER_TILE * tiles * len(maps) >= self.in_channels
        return repays_kernels and math.prod(maps.shape[2:]) >= LEAST_FILL * tiles * TILE**2


def use_winograd(module: nn.Module, *, is_final: bool = False) -> None:
    """In place, and the weights keep their names."""
    for layer in module.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and min(layer.in_channels, layer.out_channels) >= LEAST_CHANNELS
        ):
            layer.__class__ = WinogradConv
            cast(WinogradConv, layer).is_final = is_final
