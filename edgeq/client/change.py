"""How far an input has moved from an earlier one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.runtime.appearance import colour_axis

BLOCKS_A_SIDE = 40
SAMPLED_A_SIDE = 24  # for the range
# The range ends at most this far above the darkest value, as a multiple of where most of the picture ends.
MOST_OF_A_PICTURE, HIGHLIGHTS = 0.9, 1.5
# The most that an input may move and still be answered from an earlier one.
PICTURE_TOLERANCE = 0.15  # in any block's mean, as a share of the picture's range
VALUE_TOLERANCE = 0.005  # in any value, as a share of its size


@dataclass(frozen=True)
class Fingerprint:
    """A copy in small, so that the caller may refill its buffer."""

    shape: tuple[int, ...]
    values: NDArray[Any]
    tolerance: NDArray[Any] | float | None  # None for numbers that stand for things, such as tokens

    def distance_to(self, later: Fingerprint) -> float:
        """In tolerances. It is NaN or infinite for inputs that cannot be compared."""
        if self.shape != later.shape:
            return math.inf
        if self.tolerance is None:
            return 0.0 if np.array_equal(self.values, later.values) else math.inf
        with np.errstate(all="ignore"):
            return float(np.max(np.abs(later.values - self.values) / self.tolerance, initial=0))


def fingerprint(array: NDArray[Any], port: Port) -> Fingerprint:
    is_measured = array.dtype.kind == "f" or port.scale
    picture = _as_picture(array) if is_measured or array.dtype == np.uint8 else None
    if picture is not None:
        tolerance = max(PICTURE_TOLERANCE * _usual_range(picture), 1e-30)
        return Fingerprint(array.shape, _block_means(picture), tolerance)
    if not is_measured or not array.size:
        return Fingerprint(array.shape, array.copy(), None)
    values = np.array(port.decode(array), np.float64)
    # Each value by its own size, since one input may hold a pressure of 1000 beside a current of 0.1.
    sizes = np.abs(values)
    return Fingerprint(array.shape, values, VALUE_TOLERANCE * (sizes + 0.01 * sizes.mean()) + 1e-300)


def _as_picture(array: NDArray[Any]) -> NDArray[Any] | None:
    """As planes × rows × columns × channels, where the shape is a picture's."""
    if (axis := colour_axis(array.shape)) is None:
        return None
    return array.reshape(-1, *array.shape[-3:]) if axis == -1 else array.reshape(-1, *array.shape[-2:], 1)


def _usual_range(picture: NDArray[Any]) -> float:
    """Without a lamp or a burnt-in clock, beside which nothing in a dark picture would count as a change."""
    row_step, column_step = (max(1, side // SAMPLED_A_SIDE) for side in picture.shape[1:3])
    values = np.sort(picture[:, ::row_step, ::column_step], None)
    darkest, most, brightest = values[[0, int(MOST_OF_A_PICTURE * len(values)), -1]].tolist()
    return float(min(brightest - darkest, HIGHLIGHTS * (most - darkest)))


def _block_means(picture: NDArray[Any]) -> NDArray[np.float32]:
    """Each channel apart, so that a change of colour at the same brightness counts."""
    rows = _band_means(picture)
    return _band_means(np.ascontiguousarray(rows.transpose(0, 2, 3, 1)))


def _band_means(picture: NDArray[Any]) -> NDArray[np.float32]:
    """The means of bands of rows. Rows that are left over get a band that overlaps the one before."""
    planes, height, *rest = picture.shape
    size = max(1, round(height / BLOCKS_A_SIDE))
    whole = height - height % size
    sums = picture[:, :whole].reshape(planes, -1, size, *rest).sum(2, dtype=np.float32)
    if whole < height:
        sums = np.concatenate([sums, picture[:, -size:].sum(1, dtype=np.float32, keepdims=True)], 1)
    return np.asarray(sums / np.float32(size))
