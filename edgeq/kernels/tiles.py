"""Turn a matrix into its tiles, one to a row, and back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BAND_VALUES = 1 << 18  # a band is still in the cache when it is read again after its extremes


def bands(rows: int, columns: int, tile: tuple[int, int]) -> Iterator[tuple[slice, slice]]:
    """Runs of whole tile rows: their rows of the matrix, and their rows of the scales."""
    step = max(BAND_VALUES // max(columns * tile[0], 1), 1)
    for start in range(0, -(-rows // tile[0]) if columns else 0, step):
        yield slice(start * tile[0], (start + step) * tile[0]), slice(start, start + step)


def tiled(band: NDArray[Any], tile: tuple[int, int]) -> NDArray[Any]:
    """Ragged tiles are filled with zeros, which change neither a range nor an error."""
    (height, width), (rows, columns) = tile, band.shape
    if rows % height or columns % width:
        band = np.pad(band, ((0, -rows % height), (0, -columns % width)))
    return band.reshape(len(band) // height, height, -1, width).swapaxes(1, 2).reshape(-1, height * width)


def untiled(tiles: NDArray[Any], tile: tuple[int, int], shape: tuple[int, ...]) -> NDArray[Any]:
    (height, width), (rows, columns) = tile, shape
    down = -(-rows // height)
    return tiles.reshape(down, -1, height, width).swapaxes(1, 2).reshape(down * height, -1)[:rows, :columns]
