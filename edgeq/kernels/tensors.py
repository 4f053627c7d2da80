"""Quantize a whole array by a scheme, into packed codes and their scales."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.errors import InputError
from edgeq.kernels import bfloat16, linear
from edgeq.kernels.fitting import covering_grid, fit_grid
from edgeq.kernels.levels import fixed_levels, kmeans_levels, level_scale, nearest_levels
from edgeq.kernels.linear import Floats, Grid, code_range
from edgeq.kernels.packing import code_dtype, pack, unpack
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.tiles import bands, tiled, untiled

KMEANS_SAMPLE_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class Quantized:
    scheme: Scheme
    shape: tuple[int, ...]
    stored: Mapping[str, NDArray[Any]]  # flat arrays, as `Scheme.stored_sizes` lists them

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.stored.values())

    @property
    def codes(self) -> NDArray[Any]:
        """Unpacked, in the array's shape."""
        return _from_matrix(self._unpacked("codes", self.shape), self.shape, self.scheme)

    @property
    def scale(self) -> Floats:
        """One for each tile, as tiles down × tiles across."""
        scales = self.stored["scales"].reshape(self.scheme.tile_counts(self.shape))
        return bfloat16.widened(scales) if self.scheme.short_scales else scales

    @property
    def zero_point(self) -> NDArray[np.int32]:
        counts = self.scheme.tile_counts(self.shape)
        if self.scheme.symmetric:
            return np.full(counts, 0 if self.scheme.signed else 1 << self.scheme.bits - 1, np.int32)
        return self._unpacked("zero_points", counts).astype(np.int32)

    def _unpacked(self, part: str, shape: tuple[int, ...]) -> NDArray[Any]:
        flat = unpack(self.stored[part], self.scheme.bits, math.prod(shape), self.scheme.signed)
        return flat.reshape(shape)


def _as_matrix(array: NDArray[Any], scheme: Scheme) -> NDArray[Any]:
    shape = scheme.matrix_shape(array.shape)
    return (np.moveaxis(array, scheme.axis, 0) if array.ndim > 1 else array).reshape(shape)


def _from_matrix(matrix: NDArray[Any], shape: tuple[int, ...], scheme: Scheme) -> NDArray[Any]:
    if len(shape) < 2:
        return matrix.reshape(shape)
    sizes = list(shape)
    return np.moveaxis(matrix.reshape(sizes.pop(scheme.axis), *sizes), 0, scheme.axis)


def _extremes(tiles: Floats) -> tuple[Floats, Floats]:
    low, high = tiles.min(1, keepdims=True), tiles.max(1, keepdims=True)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise InputError("The array holds NaN, infinity or values past float32. Replace them first.")
    return low, high


def _fitted_levels(matrix: Floats, tile: tuple[int, int], scheme: Scheme) -> Floats:
    if scheme.method != "kmeans":
        return fixed_levels(scheme)
    stride, sample = matrix.size // KMEANS_SAMPLE_VALUES | 1, [np.zeros(0, np.float32)]
    for rows, _ in bands(len(matrix), matrix.shape[1], tile):
        tiles = tiled(matrix[rows], tile)
        places = np.arange(0, tiles.size, stride)
        scale = level_scale(*_extremes(tiles), scheme)[places // tiles.shape[1], 0]
        sample.append(tiles.reshape(-1)[places] / scale)
    return kmeans_levels(np.concatenate(sample), scheme.bits)


def quantize(
    values: ArrayLike, scheme: Scheme | None = None, clip: tuple[float, float] | None = None
) -> Quantized:
    """Ranges are taken from the values as they come, unless `clip` gives a calibrated one."""
    scheme, array = scheme or Scheme(), np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{array.dtype.name} values cannot be quantized. Give real numbers.")
    if clip is not None and (scheme.method != "linear" or not clip[0] <= clip[1]):
        raise InputError("A clip is (low, high), for the linear method. Correct it or leave it out.")
    with np.errstate(over="ignore"):
        matrix = _as_matrix(array, scheme).astype(np.float32, copy=False)
    tile, counts = scheme.tile_shape(array.shape), scheme.tile_counts(array.shape)
    levels = _fitted_levels(matrix, tile, scheme) if scheme.has_levels else None
    codes = np.empty(matrix.shape, code_dtype(scheme.bits, scheme.signed))
    scales, zero_points = np.empty(counts, np.float32), np.zeros(counts, codes.dtype)
    for rows, tile_rows in bands(len(matrix), matrix.shape[1], tile):
        tiles = tiled(matrix[rows], tile)
        low, high = _extremes(tiles)
        if levels is None:
            if clip is None:
                grid = fit_grid(tiles, low, high, scheme)
            else:
                grid = covering_grid(np.full_like(low, clip[0]), np.full_like(high, clip[1]), scheme)
            scale, tile_codes = grid.scale, linear.quantize(tiles, grid)
            zero_points[tile_rows] = grid.zero_point.reshape(-1, counts[1])
        else:
            scale = level_scale(low, high, scheme)
            scale = bfloat16.widened(bfloat16.rounded_up(scale)) if scheme.short_scales else scale
            tile_codes = nearest_levels(tiles, scale, levels)
            tile_codes -= np.uint16(-code_range(scheme.bits, scheme.signed)[0])  # wraps to the signed code
        scales[tile_rows] = scale.reshape(-1, counts[1])
        band = untiled(tile_codes, tile, codes[rows].shape)
        if band.shape == codes.shape:  # spares a copy of a whole tensor
            codes = band.astype(codes.dtype, copy=False)
        else:
            codes[rows] = band
    stored: dict[str, NDArray[Any]] = {
        "codes": pack(codes, scheme.bits),
        "scales": (bfloat16.rounded_up(scales) if scheme.short_scales else scales).reshape(-1),
    }
    if not scheme.symmetric:
        stored["zero_points"] = pack(zero_points, scheme.bits)
    if levels is not None and scheme.method == "kmeans":
        stored["levels"] = levels
    return Quantized(scheme, array.shape, stored)


def dequantize(quantized: Quantized | NDArray[Any]) -> NDArray[Any]:
    """float32 values. A plain array, such as a tensor that a plan left alone, comes back as it is."""
    if not isinstance(quantized, Quantized):
        return quantized
    scheme, shape = quantized.scheme, quantized.shape
    codes, tile = quantized._unpacked("codes", scheme.matrix_shape(shape)), scheme.tile_shape(shape)
    scales, zero_points = quantized.scale, quantized.zero_point
    low, high = code_range(scheme.bits, scheme.signed)
    levels = quantized.stored.get("levels")
    if levels is None and scheme.has_levels:
        levels = fixed_levels(scheme)
    matrix = np.empty(codes.shape, np.float32)
    for rows, tile_rows in bands(len(codes), codes.shape[1], tile):
        tiles, scale = tiled(codes[rows], tile), scales[tile_rows].reshape(-1, 1)
        if levels is None:
            real = linear.dequantize(tiles, Grid(scale, zero_points[tile_rows].reshape(-1, 1), low, high))
        else:
            real = levels[tiles.astype(np.int32) - low] * scale
        matrix[rows] = untiled(real, tile, matrix[rows].shape)
    return _from_matrix(matrix, shape, scheme)


Choice = Scheme | str | None
"""What becomes of one tensor: a scheme, a float type's name such as "float16", or None to leave it."""


def quantize_tensors(
    tensors: Mapping[str, NDArray[Any]],
    plan: Mapping[str, Choice] | Callable[[Mapping[str, NDArray[Any]]], Mapping[str, Choice]],
) -> dict[str, Quantized | NDArray[Any]]:
    """Mixed precision. The plan gives a choice by name, or is a function of the tensors that does."""
    choices = plan(tensors) if callable(plan) else plan
    if unknown := sorted(choices.keys() - tensors.keys()):
        raise InputError(f"The plan names '{unknown[0]}', which is not among the tensors. Check the name.")

    def converted(values: NDArray[Any], choice: Choice) -> Quantized | NDArray[Any]:
        if isinstance(choice, Scheme):
            return quantize(values, choice)
        return values if choice is None else values.astype(choice)

    return {name: converted(values, choices.get(name)) for name, values in tensors.items()}
