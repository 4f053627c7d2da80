"""A layer's input as rows of the matrix product that the layer is. Channels lie on the last axis."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights, WindowAxis

# A pooled input gives one row a sample, far too few. The positions that were pooled vary in much the
# same directions, so they stand in for more samples, drawn up to this far from their mean.
POOLED_SPREAD = 0.6
OUTSIDE = -(2**40)  # stays negative whatever pixel's number is added to it
GOLDEN = (5**0.5 - 1) / 2


def patches(values: Floats, weights: Weights, wanted: int, seed: int) -> Floats:
    """Up to `wanted` rows from one sample, as groups × rows × inputs."""
    if weights.window:
        return _windows(values, weights.window, weights.groups, wanted, seed)
    rows = values.reshape(-1, weights.inputs)
    return rows[None, _pick(len(rows), wanted, seed)]


def pooled_patches(values: Floats, weights: Weights, wanted: int, seed: int, samples: int) -> Floats:
    """For a dense layer that reads only the average of `values`."""
    spread = POOLED_SPREAD * min(weights.inputs / samples, 1) ** 0.5
    positions = values.reshape(-1, weights.inputs)
    rows = positions[None, _pick(len(positions), wanted, seed)]
    return np.asarray(positions.mean(0) + spread * (rows - rows.mean(1)), np.float32)


def _pick(available: int, wanted: int, seed: int) -> NDArray[np.intp]:
    """Positions spread by the golden ratio, each sample going on where the last one stopped."""
    if wanted >= available:
        return np.arange(available)
    return np.sort((np.arange(seed * wanted, (seed + 1) * wanted) * GOLDEN % 1 * available).astype(np.intp))


@lru_cache(maxsize=1)
def _taps(window: tuple[WindowAxis, ...], sides: tuple[int, ...]) -> list[NDArray[np.int64]]:
    """For each axis, and each place of the window on it: what each tap adds to a pixel's number."""
    tables = []
    for number, (axis, side) in enumerate(zip(window, sides, strict=True)):
        before, after = axis.padding_for(side)
        corners = np.arange(-before, side + after - axis.span + 1, axis.stride)
        taps = corners[:, None] + np.arange(axis.size) * axis.dilation
        tables.append(np.where((taps >= 0) & (taps < side), taps * math.prod(sides[number + 1 :]), OUTSIDE))
    return tables


def _windows(values: Floats, window: tuple[WindowAxis, ...], groups: int, wanted: int, seed: int) -> Floats:
    batch, *sides, channels = values.shape
    tables = _taps(window, tuple(sides))
    counts = (batch, *map(len, tables))
    images, *places = np.unravel_index(_pick(math.prod(counts), wanted, seed), counts)
    pixels = images[:, None] * math.prod(sides)
    for table, place in zip(tables, places, strict=True):
        pixels = (pixels[:, :, None] + table[place, None, :]).reshape(len(pixels), -1)
    rows = values.reshape(-1, channels).take(np.maximum(pixels, 0), axis=0)
    rows[pixels < 0] = 0
    by_group = rows.reshape(len(rows), -1, groups, channels // groups).transpose(2, 0, 1, 3)
    return np.ascontiguousarray(by_group).reshape(groups, len(rows), -1)  # BLAS is many times faster so
