"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

In float32 a CPU's direct convolution already runs at its multipliers' peak, so the gain must be in the count.
"""

import math
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ssel.tile_transforms import PATCH, TILE, fill, spectra_of, tile_count

LEAST_CHANNELS = 64  # below this, the transforms cost more than the products save
LEAST_FILL = 0.6  # the share of the tiles that must lie inside the map
CHANNELS_PER_TILE = 6  # at most, over a batch; with fewer tiles, transforming the weight eats the gain
TILES_AT_ONCE = 200  # few enough to stay in the cache, and enough to repay reading the kernels

# B^T, G and A^T in the paper.
_FROM_PATCH = np.array(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FROM_KERNEL = np.array(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_FROM_MIRRORED_KERNEL = _FROM_KERNEL[:, ::-1]
_TO_TILE = np.array([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def _new_maps(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def _convolve(
    maps: Tensor,
    kernels: Tensor,  # [36, inputs, outputs]
    bias: Tensor | None,
    slopes: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The outputs, and the kernels' gradient if `slopes` is the outputs'."""
    outputs = _new_maps(len(maps), kernels.shape[2], *maps.shape[2:])
    gradient = None if slopes is None else kernels.new_empty(kernels.shape)
    images = max(TILES_AT_ONCE // tile_count(maps), 1)
    for start in range(0, len(maps), images):
        part = slice(start, start + images)
        products = (spectra := spectra_of(maps[part], _FROM_PATCH)).bmm(kernels)  # [36, tiles, outputs]
        if bias is not None:
            products[PATCH + 1] += bias.detach()  # every pixel of a tile takes this product once
        fill(outputs[part], products, _TO_TILE)
        if slopes is not None and gradient is not None:
            gradient.baddbmm_(spectra.mT, spectra_of(slopes[part], _TO_TILE.T), beta=int(start > 0))
    return outputs, gradient


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(maps if weight.requires_grad else None, weight)
        ctx.shape = maps.shape
        return _convolve(maps, spectra_of(weight, _FROM_KERNEL).mT, bias)[0]

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        _, wants_weight, wants_bias = ctx.needs_input_grad
        of_bias = slopes.sum(dim=(0, 2, 3)) if wants_bias else None
        if torch.is_grad_enabled():  # for a second derivative
            direct = conv2d_weight(maps, weight.shape, slopes, padding=1) if wants_weight else None
            return conv2d_input(ctx.shape, weight, slopes, padding=1), direct, of_bias
        # The slopes' convolution with the mirrored weight gives both gradients from one transform of them.
        mirrored = spectra_of(weight, _FROM_MIRRORED_KERNEL)
        of_maps, of_kernels = _convolve(slopes, mirrored, None, maps)
        if of_kernels is None:
            return of_maps, None, of_bias
        return of_maps, fill(_new_maps(*weight.shape), of_kernels, _FROM_MIRRORED_KERNEL.T), of_bias


class WinogradConv(nn.Conv2d):
    """Convolves directly wherever that is as fast: on small maps, in half precision, and off the CPU."""

    is_final = False  # then the weight never changes, and is transformed once

    @cached_property
    def kernels(self) -> Tensor:
        return spectra_of(self.weight, _FROM_KERNEL).mT.contiguous()

    def forward(self, maps: Tensor) -> Tensor:
        if not self._gains_on(maps):
            return super().forward(maps)
        if self.is_final:
            return _convolve(maps, self.kernels, self.bias)[0]
        return _Convolution.apply(maps, self.weight, self.bias)

    def _gains_on(self, maps: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode():
            return False  # a tracer would miss what Numba writes
        if torch.is_autocast_enabled("cpu") or not (
            maps.is_cpu and maps.dtype == torch.float32 and maps.ndim == 4
        ):
            return False
        tiles = tile_count(maps)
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
