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
Figures = list[list[float]]  # the same, as lists
LEVELS, CONTRAST, COLOUR, GRAIN = slice(0, 3), 3, 4, 5
FIGURES = 6

# So many places are read. A small input mostly has a fast model, beside which a summary must stay cheap.
PLACES, FEWER_PLACES, SMALL_INPUT = 256, 96, 4096
NEXT_GREEN = 3  # the last row of a glimpse
MOST_CHANNELS, LEAST_SIDE = 4, 8  # of a picture
FEW_VALUES = 8  # so few have no contrast of their own, and their size stands in for it
LEAST_CONTRAST = 0.01  # of the level, so that two blank inputs can be compared
# Each of these is a distance of 1.
LEVEL_STEP = 1.0  # in contrasts
CONTRAST_STEP = math.log(1.8)
COLOUR_STEP = 0.5
GRAIN_STEP = 0.6
SAME_SCENE, SAME_CONDITION = 0.25, 1.0  # distances
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_ONES = np.ones(PLACES)


def appearance_of(inputs: Sequence[NDArray[Any]]) -> Appearance:
    """Of arrays as the model's ports take them. Tokens, text and what is not finite get a row of zeros."""
    return np.array(figures_of(inputs), np.float64).reshape(-1, FIGURES)


def figures_of(inputs: Sequence[NDArray[Any]]) -> Figures:
    return [_figures(array) for array in inputs]


def distance(one: Appearance | Figures, other: Appearance | Figures) -> float:
    """0 for the same. Frames of a still scene stay under about 0.25, and 1 or more is another condition.

    In plain Python, which for a few pairs costs a fraction of NumPy's overhead.
    """
    apart = 0.0
    for position, ours in enumerate(one):
        theirs = other[position]
        low, high = ours[CONTRAST] + 1e-30, theirs[CONTRAST] + 1e-30
        if low > high:
            low, high = high, low
        level = max(abs(ours[0] - theirs[0]), abs(ours[1] - theirs[1]), abs(ours[2] - theirs[2]))
        apart = max(
            apart,
            level / (LEVEL_STEP * high),
            math.log(high / low) / CONTRAST_STEP,
            abs(ours[COLOUR] - theirs[COLOUR]) / COLOUR_STEP,
            abs(ours[GRAIN] - theirs[GRAIN]) / GRAIN_STEP,
        )
    return apart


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
    """The values that a summary reads: three channels at each place, then the middle one beside it."""
    return array.take(_places(array.shape)).astype(np.float64)


def is_measurement(array: NDArray[Any]) -> bool:
    """Wide integers stand for things, such as tokens, and have no level."""
    return array.size > 0 and (array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.itemsize <= 2))


def _figures(array: NDArray[Any]) -> list[float]:
    """With as few calls of NumPy as may be, since their overhead is most of the cost."""
    if not is_measurement(array):
        return [0.0] * FIGURES
    values = glimpse(array)
    count = values.shape[1]
    with np.errstate(all="ignore"):
        sums, products = values.dot(_ONES[:count]).tolist(), values.dot(values.T).tolist()
    red, green, blue = sums[0] / count, sums[1] / count, sums[2] / count

    def variance_of_difference(one: int, other: int) -> float:
        squares = products[one][one] + products[other][other] - 2 * products[one][other]
        return float(abs(squares / count - ((sums[one] - sums[other]) / count) ** 2))

    squares = (products[0][0] + products[1][1] + products[2][2]) / count
    if not math.isfinite(squares + products[NEXT_GREEN][NEXT_GREEN]):
        return [0.0] * FIGURES
    spread = math.sqrt(abs(squares - red * red - green * green - blue * blue) / 3)
    least_share = 1.0 if array.size < FEW_VALUES else LEAST_CONTRAST
    contrast = max(spread, least_share * abs(red + green + blue) / 3)
    if not contrast:
        return [red, green, blue, 0.0, 0.0, 0.0]
    tint = math.sqrt((variance_of_difference(0, 1) + variance_of_difference(2, 1)) / 2)
    colour = math.sqrt(tint / contrast)  # the root sets grey as far from pale as that is from vivid
    grain = math.sqrt(variance_of_difference(1, NEXT_GREEN) / 2) / contrast  # 1 for pure noise
    return [red, green, blue, contrast, colour, grain]


@lru_cache(maxsize=16)
def _places(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """Flat indices, spread evenly but on no grid, which a pattern in the input could line up with."""
    axis = colour_axis(shape)
    channels = shape[axis] if axis else 1
    count = math.prod(shape) // channels
    wanted = PLACES if count > SMALL_INPUT else FEWER_PLACES
    if count <= wanted:
        places = np.arange(count)
    else:
        steps = np.arange(wanted)
        places = ((steps + steps * GOLDEN_RATIO % 1) * (count / wanted)).astype(np.intp)
        if axis:
            width = shape[-2] if axis == -1 else shape[-1]
            places = places // width * width + (steps * GOLDEN_RATIO % 1 * (width - 1)).astype(np.intp)
    pixels = np.stack([places, places, places, np.minimum(places + 1, count - 1)])
    colours = np.minimum([0, 1, 2, 1], channels - 1)[:, None]
    if axis == -3:
        plane = shape[-2] * shape[-1]
        indices = (pixels // plane * channels + colours) * plane + pixels % plane
    else:
        indices = pixels * channels + colours
    return np.asarray(indices, np.intp)
