"""Multiplies each tile of a map by a small matrix, along both axes. Numba compiles that into one pass.

The compiled functions take maps as [images, height, width, channels] and spectra as [6, 6, tiles, channels].
A strip is one row of an image's tiles.
"""

import math
from functools import cache
from threading import Lock

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ssel.compiled import compiled

TILE, PATCH = 4, 6  # the sides of an output tile, and of the input that it sees

_turn = Lock()  # without OpenMP, Numba ends the process if two callers overlap


def tile_count(maps: Tensor) -> int:
    """Of one image."""
    return math.ceil(maps.shape[2] / TILE) * math.ceil(maps.shape[3] / TILE)


def spectra_of(maps: Tensor, matrix: ndarray) -> Tensor:
    """[36, tiles, channels]. A matrix of six columns takes each tile with the pixels around it."""
    spectra = maps.new_empty(PATCH**2, len(maps) * tile_count(maps), maps.shape[1])
    square = np.zeros((PATCH, PATCH))
    square[:, : matrix.shape[1]] = matrix
    maps = maps.detach().contiguous(memory_format=torch.channels_last)
    _run(maps, spectra, square, rim=int(matrix.shape[1] == PATCH), to_spectra=True)
    return spectra


def fill(maps: Tensor, spectra: Tensor, matrix: ndarray) -> Tensor:
    """Writes into `maps`, which must be dense and channels_last."""
    _run(maps, spectra, matrix, rim=0, to_spectra=False)
    return maps


def _run(maps: Tensor, spectra: Tensor, matrix: ndarray, rim: int, to_spectra: bool) -> None:
    # The compiled code checks no index, so this view checks the sizes.
    spectra = spectra.view(PATCH, PATCH, len(maps) * tile_count(maps), maps.shape[1])
    arrays = maps.permute(0, 2, 3, 1).numpy(), spectra.numpy(), np.ascontiguousarray(matrix, np.float32)
    if (threads := torch.get_num_threads()) == 1:
        _transform_share(0, 1, *arrays, rim, to_spectra)
        return
    with _turn:
        _start_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        _transform_shares(threads, *arrays, rim, to_spectra)


@cache
def _start_threads() -> None:
    """With OpenMP, Numba's threads are PyTorch's own, and their start resets PyTorch's count of them."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)


@compiled(parallel=True)
def _transform_shares(
    shares: int, maps: ndarray, spectra: ndarray, matrix: ndarray, rim: int, to_spectra: bool
) -> None:
    for share in numba.prange(shares):
        _transform_share(np.int64(share), shares, maps, spectra, matrix, rim, to_spectra)


@compiled()
def _transform_share(
    share: int, shares: int, maps: ndarray, spectra: ndarray, matrix: ndarray, rim: int, to_spectra: bool
) -> None:
    count, height, width, channels = maps.shape
    down, across = math.ceil(height / TILE), math.ceil(width / TILE)
    lines = np.zeros((PATCH, TILE * across + PATCH - TILE, channels), np.float32)
    for strip in range(count * down * share // shares, count * down * (share + 1) // shares):
        pixels, top = maps[strip // down], TILE * (strip % down)
        if to_spectra:
            _strip_to_spectra(pixels, top - rim, spectra, strip * across, matrix, lines[0], rim)
        else:
            _strip_to_pixels(pixels, top, spectra, strip * across, matrix, lines)


@compiled()
def _strip_to_spectra(
    pixels: ndarray, top: int, spectra: ndarray, first_tile: int, matrix: ndarray, line: ndarray, rim: int
) -> None:
    height, width, _ = pixels.shape
    rows, inside = pixels.reshape(height, -1), line[rim : rim + width].reshape(-1)
    at, weights = np.empty(PATCH, np.int64), np.empty(PATCH, np.float32)
    for i in range(PATCH):
        for j in range(PATCH):  # a row outside the map counts as zeros
            at[j] = min(max(top + j, 0), height - 1)
            weights[j] = matrix[i, j] if at[j] == top + j else 0
        _mix(inside, weights, rows[at[0]], rows[at[1]], rows[at[2]], rows[at[3]], rows[at[4]], rows[at[5]])
        for j in range(PATCH):
            for tile in range(math.ceil(width / TILE)):
                own = line[TILE * tile :]
                _mix(
                    spectra[i, j, first_tile + tile],
                    matrix[j],
                    own[0],
                    own[1],
                    own[2],
                    own[3],
                    own[4],
                    own[5],
                )


@compiled()
def _strip_to_pixels(
    pixels: ndarray, top: int, spectra: ndarray, first_tile: int, matrix: ndarray, lines: ndarray
) -> None:
    height, width, _ = pixels.shape
    for i in range(PATCH):
        for x in range(width):
            own, t, weights = spectra[i], first_tile + x // TILE, matrix[x % TILE]
            _mix(lines[i, x], weights, own[0, t], own[1, t], own[2, t], own[3, t], own[4, t], own[5, t])
    rows, flat = pixels.reshape(height, -1), lines.reshape(PATCH, -1)
    for y in range(top, min(top + TILE, height)):
        _mix(rows[y], matrix[y - top], flat[0], flat[1], flat[2], flat[3], flat[4], flat[5])


@compiled(inline="always")
def _mix(
    out: ndarray, weights: ndarray, a: ndarray, b: ndarray, c: ndarray, d: ndarray, e: ndarray, f: ndarray
) -> None:
    """A weighted sum of six rows, spelled out so that its loop becomes vector instructions."""
    u, v, w, x, y, z = weights[0], weights[1], weights[2], weights[3], weights[4], weights[5]
    for at in range(len(out)):
        out[at] = u * a[at] + v * b[at] + w * c[at] + x * d[at] + y * e[at] + z * f[at]
