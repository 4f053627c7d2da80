"""What one call's inputs look like, in a few figures, and how unlike two such summaries are.

A summary reads a few hundred values, so it costs the same for any size of input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# One row for each input: the level of three channels, the contrast, the colour and the grain.
Appearance = NDArray[np.float64]
LEVELS, CONTRAST, COLOUR, GRAIN = slice(0, 3), 3, 4, 5
FIGURES = 6

PLACES = 256  # that are read, each with the one beside it
MOST_CHANNELS, LEAST_SIDE = 4, 8  # of a picture
FEW_VALUES = 8  # so few have no contrast of their own, and their size stands in for it
LEAST_CONTRAST = 0.01  # of the level, so that two blank inputs can be compared
# Each of these is a distance of 1.
LEVEL_STEP = 1.0  # in contrasts
CONTRAST_STEP = math.log(1.8)
COLOUR_STEP = 0.5
GRAIN_STEP = 0.6
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def appearance_of(inputs: Sequence[NDArray[Any]]) -> Appearance:
    """Of arrays as the model's ports take them. Tokens, text and what is not finite get a row of zeros."""
    return np.array([_figures(array) for array in inputs], np.float64).reshape(-1, FIGURES)


def distance(one: Appearance, other: Appearance) -> float:
    """0 for the same. Frames of a still scene stay under about 0.25, and 1 or more is another condition."""
    return float(distances(one, other[None])[0])


def distances(one: Appearance, others: NDArray[np.float64]) -> NDArray[np.float64]:
    """To each of a stack of appearances. No figure depends on the inputs' unit."""
    gaps = np.abs(others - one)
    ours, theirs = one[:, CONTRAST] + 1e-30, others[:, :, CONTRAST] + 1e-30
    gaps[:, :, LEVELS] /= (LEVEL_STEP * np.maximum(ours, theirs))[:, :, None]
    gaps[:, :, CONTRAST] = np.abs(np.log(theirs / ours))
    gaps /= (1, 1, 1, CONTRAST_STEP, COLOUR_STEP, GRAIN_STEP)
    return np.asarray(gaps.max((1, 2), initial=0))


def colour_axis(shape: tuple[int, ...]) -> int | None:
    """-1 or -3 where the shape is a picture's, and otherwise None."""
    if len(shape) >= 3 and shape[-1] <= MOST_CHANNELS and min(shape[-3:-1]) >= LEAST_SIDE:
        return -1
    if len(shape) >= 4 and shape[-3] <= MOST_CHANNELS and min(shape[-2:]) >= LEAST_SIDE:
        return -3
    return None


def glimpse(array: NDArray[Any]) -> NDArray[np.float64]:
    """The values that a summary reads: three channels at each place, then the three beside them."""
    return np.asarray(array.take(_places(array.shape)), np.float64)


def is_measurement(array: NDArray[Any]) -> bool:
    """Wide integers stand for things, such as tokens, and have no level."""
    return array.size > 0 and (array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.itemsize <= 2))


def _figures(array: NDArray[Any]) -> list[float]:
    if not is_measurement(array):
        return [0.0] * FIGURES
    with np.errstate(all="ignore"):
        rows = _MIXES @ glimpse(array)
        count = rows.shape[1]
        sums, squares = rows.sum(1).tolist(), np.einsum("ij,ij->i", rows, rows).tolist()
    if not math.isfinite(sum(squares)):
        return [0.0] * FIGURES
    means = [total / count for total in sums]
    variances = [max(0.0, square / count - mean**2) for square, mean in zip(squares, means, strict=True)]
    least_share = 1.0 if array.size < FEW_VALUES else LEAST_CONTRAST
    contrast = max(math.sqrt(sum(variances[:3]) / 3), least_share * abs(sum(means[:3])) / 3)
    if not contrast:
        return [*means[:3], 0.0, 0.0, 0.0]
    # The root sets a grey picture as far from a pale one as that is from a vivid one.
    colour = math.sqrt(math.sqrt((variances[3] + variances[4]) / 2) / contrast)
    grain = math.sqrt(variances[5] / 2) / contrast  # 1 for pure noise
    return [*means[:3], contrast, colour, grain]


# From a glimpse: the three channels, two differences between them, and the step to the next place.
_MIXES = np.array(
    [
        [1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0],
        [1, -1, 0, 0, 0, 0],
        [0, -1, 1, 0, 0, 0],
        [0, 1, 0, 0, -1, 0],
    ],
    np.float64,
)


@lru_cache(maxsize=16)
def _places(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """Flat indices, spread evenly but on no grid, which a pattern in the input could line up with."""
    axis = colour_axis(shape)
    channels = shape[axis] if axis else 1
    count = math.prod(shape) // channels
    if count <= PLACES:
        places = np.arange(count)
    else:
        steps = np.arange(PLACES)
        places = ((steps + steps * GOLDEN_RATIO % 1) * (count / PLACES)).astype(np.intp)
        if axis:
            width = shape[-2] if axis == -1 else shape[-1]
            places = places // width * width + (steps * GOLDEN_RATIO % 1 * (width - 1)).astype(np.intp)
    pairs = np.stack([places, np.minimum(places + 1, count - 1)])[:, None]
    colours = np.minimum(np.arange(3), channels - 1)[:, None]
    if axis == -3:
        plane = shape[-2] * shape[-1]
        indices = (pairs // plane * channels + colours) * plane + pairs % plane
    else:
        indices = pairs * channels + colours
    return np.asarray(indices.reshape(6, -1), np.intp)
