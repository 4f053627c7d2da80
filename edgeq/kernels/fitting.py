"""Fit an even grid to each tile. Tiles are the rows of a matrix; grids are columns beside it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels import bfloat16
from edgeq.kernels.linear import LARGEST, SMALLEST_SCALE, Floats, Grid, grid_for_range, quantize
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.weight_scales import FEW_BIT_SHRINKS, MANY_BIT_SHRINKS, least_error_scale

LEARNING_STEPS = 6
MOST_FITTED_VALUES = 1 << 20  # of one tile; a search on a larger one sees a sample and its extremes


def _storable(grid: Grid, scheme: Scheme) -> Grid:
    """Codes are chosen against the scale as it will be stored."""
    if not scheme.short_scales:
        return grid
    return replace(grid, scale=bfloat16.widened(bfloat16.rounded_up(grid.scale)))


def covering_grid(low: Floats, high: Floats, scheme: Scheme) -> Grid:
    return _storable(grid_for_range(low, high, scheme.bits, scheme.symmetric, scheme.signed), scheme)


def _steps(tiles: Floats, grid: Grid) -> Floats:
    """Each value's code less its zero point."""
    return np.asarray(np.subtract(quantize(tiles, grid), grid.zero_point, dtype=np.float32))


def _errors(tiles: Floats, grid: Grid) -> NDArray[np.float64]:
    # In steps first, so that neither huge nor tiny values leave float32.
    gaps = tiles / grid.scale - _steps(tiles, grid)
    return np.asarray(np.einsum("ij,ij->i", gaps, gaps)[:, None] * grid.scale.astype(np.float64) ** 2)


def _best(tiles: Floats, best: Grid, others: Iterable[Grid]) -> Grid:
    least = _errors(tiles, best)
    for grid in others:
        errors = _errors(tiles, grid)
        better, least = errors < least, np.minimum(errors, least)
        best = replace(
            best,
            scale=np.where(better, grid.scale, best.scale),
            zero_point=np.where(better, grid.zero_point, best.zero_point),
        )
    return best


def _searched(tiles: Floats, low: Floats, high: Floats, scheme: Scheme) -> Grid:
    covering = covering_grid(low, high, scheme)
    if scheme.symmetric:
        with np.errstate(over="ignore"):
            scale = np.minimum(least_error_scale(tiles, scheme.bits), np.float32(LARGEST))
        return _best(tiles, covering, [_storable(replace(covering, scale=scale), scheme)])
    shrinks = [s for s in (MANY_BIT_SHRINKS if scheme.bits >= 8 else FEW_BIT_SHRINKS) if s < 1]
    return _best(tiles, covering, (covering_grid(low * s, high * s, scheme) for s in shrinks))


def _refitted(tiles: Floats, grid: Grid, scheme: Scheme) -> Grid:
    """The least-squares scale for the codes that this grid gives."""
    steps = _steps(tiles, grid)
    overlap, energy = (np.einsum("ij,ij->i", x, steps)[:, None] for x in (tiles / grid.scale, steps))
    scale = grid.scale * np.where(overlap > 0, overlap / np.maximum(energy, 1), 1).astype(np.float64)
    return _storable(replace(grid, scale=scale.clip(SMALLEST_SCALE, LARGEST).astype(np.float32)), scheme)


def _learned(tiles: Floats, grid: Grid, scheme: Scheme) -> Grid:
    """Descend on the squared error, in turns over codes, scale and zero point. No tile gets worse."""
    for _ in range(LEARNING_STEPS):
        moves = (0,) if scheme.symmetric else (0, -1, 1)
        moved = (replace(grid, zero_point=(grid.zero_point + n).clip(grid.low, grid.high)) for n in moves)
        grid = _best(tiles, grid, [_refitted(tiles, each, scheme) for each in moved])
    return grid


def fit_grid(tiles: Floats, low: Floats, high: Floats, scheme: Scheme) -> Grid:
    """`low` and `high` are each tile's extremes."""
    if scheme.method == "linear":
        return covering_grid(low, high, scheme)
    if tiles.shape[1] > MOST_FITTED_VALUES:
        tiles = np.hstack([tiles[:, :: tiles.shape[1] // MOST_FITTED_VALUES | 1], low, high])
    grid = _searched(tiles, low, high, scheme)
    return _learned(tiles, grid, scheme) if scheme.method == "learned" else grid
