"""bfloat16, which NumPy lacks: the upper half of a float32, held here as uint16."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.linear import Floats

LARGEST_BITS = 0x7F7F


def widened(halves: NDArray[np.uint16]) -> Floats:
    words = halves.astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def rounded_up(scales: Floats) -> NDArray[np.uint16]:
    """For positive values. Upwards, so that a scale still covers its range."""
    words = np.ascontiguousarray(scales, np.float32).view(np.uint32)
    return np.asarray(np.minimum((words + np.uint32(0xFFFF)) >> np.uint32(16), LARGEST_BITS), np.uint16)
