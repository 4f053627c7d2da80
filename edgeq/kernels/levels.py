"""Uneven grids: real = scale × levels[code], with sorted levels of about −1 to 1."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.linear import CHUNK_VALUES, SMALLEST_SCALE, Floats
from edgeq.kernels.scheme import Scheme

LLOYD_STEPS = 60


def fixed_levels(scheme: Scheme) -> Floats:
    """Zero and signed magnitudes in a fixed ratio (Miyashita et al. 2016). The lowest code is spare."""
    count = (1 << scheme.bits - 1) - 1
    octaves = count - 1 if scheme.method == "power_of_two" else min(scheme.bits, count - 1)
    magnitudes = np.exp2(-np.linspace(0, octaves, count))
    return np.concatenate([[-1], -magnitudes, [0], magnitudes[::-1]]).astype(np.float32)


def kmeans_levels(sample: Floats, bits: int) -> Floats:
    """Lloyd's algorithm. On sorted values a step costs only a search for each level."""
    ordered, count = np.sort(sample.astype(np.float64)), 1 << bits
    distinct = np.unique(ordered)
    if len(distinct) <= count // 2:
        # The extremes are kept for values that the sample missed.
        distinct = np.union1d(distinct, [-1, 1])
        return np.pad(distinct, (0, count - len(distinct)), "edge").astype(np.float32)
    # The best levels are as dense as the cube root of the values' density (Panter and Dite 1951).
    counts, edges = np.histogram(ordered, 1024)
    running = np.concatenate([[0], np.cumsum(np.cbrt(counts))])
    levels = np.interp((np.arange(count) + 0.5) / count * running[-1], running, edges)
    sums = np.concatenate([[0], np.cumsum(ordered)])
    for _ in range(LLOYD_STEPS):
        ends = np.concatenate([[0], np.searchsorted(ordered, (levels[1:] + levels[:-1]) / 2), [len(ordered)]])
        members = np.diff(ends)
        levels = np.where(members > 0, np.diff(sums[ends]) / np.maximum(members, 1), levels)
    return np.sort(levels).clip(-1, 1).astype(np.float32)


def level_scale(low: Floats, high: Floats, scheme: Scheme) -> Floats:
    reach = np.maximum(np.maximum(-low, high), SMALLEST_SCALE)
    if scheme.method == "power_of_two":
        # The nearest power of two, so that every value is one and a product is a shift.
        reach = np.exp2(np.minimum(np.ceil(np.log2(reach.astype(np.float64) / 1.5)), 127))
    return np.asarray(reach, np.float32)


def nearest_levels(tiles: Floats, scale: Floats, levels: Floats) -> NDArray[np.uint16]:
    borders = (levels[1:].astype(np.float64) + levels[:-1]) / 2
    indices = np.empty(tiles.shape, np.uint16)
    for start in range(0, tiles.shape[1], CHUNK_VALUES):
        columns = slice(start, start + CHUNK_VALUES)
        indices[:, columns] = np.searchsorted(borders, tiles[:, columns] / scale)
    return indices
