"""Linear quantization: real = scale × (code − zero_point)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.kernels.packing import code_dtype

Floats = NDArray[np.float32]

SMALLEST_SCALE = float(np.finfo(np.float32).tiny)
LARGEST = float(np.finfo(np.float32).max)
CHUNK_VALUES = 1 << 16  # keeps each step's scratch in the cache


@dataclass(frozen=True, eq=False)
class Grid:
    """Scales and zero points broadcast against the values; codes run from `low` to `high`."""

    scale: Floats
    zero_point: NDArray[np.int32]
    low: int
    high: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return code_dtype((self.high - self.low).bit_length(), signed=self.low < 0)


def code_range(bits: int, signed: bool = True) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def grid_for_range(low: ArrayLike, high: ArrayLike, bits: int, symmetric: bool, signed: bool = True) -> Grid:
    """The grid that covers a range, widened so that zero is exact."""
    below, above = -np.minimum(np.asarray(low, np.float64), 0), np.maximum(np.asarray(high, np.float64), 0)
    lowest, highest = code_range(bits, signed)
    if symmetric:
        middle = (lowest + highest + 1) // 2
        scale = np.maximum(np.maximum(below, above) / (highest - middle), SMALLEST_SCALE)
        return Grid(np.asarray(scale, np.float32), np.full(scale.shape, middle, np.int32), lowest, highest)
    scale = np.maximum((below + above) / (highest - lowest), SMALLEST_SCALE)
    zero_point = np.asarray(lowest + np.rint(below / scale), np.int32)
    return Grid(np.asarray(scale, np.float32), zero_point, lowest, highest)


def quantize(values: NDArray[Any], grid: Grid) -> NDArray[Any]:
    """Multiplies by the reciprocal and rounds ties to even, as the runtime's XNNPACK kernels do."""
    codes = np.empty(values.shape, grid.dtype)
    whole, out = np.atleast_1d(values, codes)
    inverse = np.broadcast_to(np.float32(1) / grid.scale, whole.shape)
    zero_point = np.broadcast_to(grid.zero_point.astype(np.float32), whole.shape)
    while whole.ndim > 1 and len(whole) == 1:  # one long row is cut into chunks too
        whole, out, inverse, zero_point = whole[0], out[0], inverse[0], zero_point[0]
    shifted = grid.zero_point.any()
    step = max(CHUNK_VALUES * len(whole) // max(whole.size, 1), 1)
    scratch = np.empty(whole[:step].shape, np.float32)
    low, high = np.float32(grid.low), np.float32(grid.high)
    with np.errstate(over="ignore"):  # what overflows is clipped
        for start in range(0, len(whole), step):
            rows = slice(start, start + step)
            part = scratch[: len(whole[rows])]
            np.rint(np.multiply(whole[rows], inverse[rows], out=part), out=part)
            if shifted:
                part += zero_point[rows]
            out[rows] = part.clip(low, high, out=part)
    return codes


def dequantize(codes: NDArray[Any], grid: Grid) -> Floats:
    values = codes.astype(np.float32)
    if grid.zero_point.any():
        values -= grid.zero_point.astype(np.float32)
    with np.errstate(over="ignore"):
        values *= grid.scale
    if np.any(grid.scale > LARGEST / (1 << 17)):  # a grid's end may lie past the largest float
        values.clip(-LARGEST, LARGEST, out=values)
    return values
