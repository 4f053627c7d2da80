"""Statistics of a stream of arrays, in bounded memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError

BINS = 4096  # half on each side of zero
SMALLEST_EXPONENT = -160


def median(values: NDArray[Any]) -> float:
    """NumPy's own imports numpy.ma, which takes longer than quantizing a small model."""
    ordered = np.sort(values, axis=None)
    return float(ordered[(ordered.size - 1) // 2 : ordered.size // 2 + 1].mean())


def quantiles(values: NDArray[Any], *shares: float) -> list[float]:
    """Each is the nearest of the values. As `median`, it spares the import."""
    ordered = np.sort(values, axis=None)
    return [float(ordered[round(share * (ordered.size - 1))]) for share in shares]


class Statistics:
    """Extremes, moments, moving averages and a histogram. NaN and infinity are skipped and counted.

    Bins are a power of two wide and start at zero, so a wider range merges them without error.
    """

    def __init__(self, momentum: float = 0.9) -> None:
        self.momentum = momentum
        self.minimum, self.maximum = math.inf, -math.inf
        self.moving_minimum = self.moving_maximum = self.moving_mean = 0.0
        self.weight = self.mean = 0.0
        self.skipped = 0
        self.zeros = 0.0  # exact zeros cost no error, and would swamp their bin
        self.counts = np.zeros(BINS)
        self.exponent = SMALLEST_EXPONENT  # of a bin's width
        self._squares = 0.0
        self._moving_weight = 0.0

    @property
    def variance(self) -> float:
        return self._squares / self.weight if self.weight else 0.0

    @property
    def bin_width(self) -> float:
        return math.ldexp(1.0, self.exponent)

    def update(self, values: NDArray[Any], weight: float = 1.0, at_most: int | None = None) -> None:
        """Add one array. Extremes see every value; the rest see about `at_most`, evenly spaced."""
        if not 0 <= weight < math.inf:
            raise InputError(f"A weight of {weight} cannot be used. Give a finite weight, zero or more.")
        flat = values.reshape(-1)
        if not flat.size or not weight:
            return
        low, high = float(flat.min()), float(flat.max())
        if not math.isfinite(high - low):
            finite = flat[np.isfinite(flat)]
            if finite.size < flat.size:
                self.skipped += flat.size - finite.size
                self.update(finite, weight, at_most)
                return
        self._follow_extremes(low, high, weight)
        part = flat[:: _stride(flat.size, at_most)].astype(np.float64)
        each = weight * flat.size / part.size
        self._follow_moments(part, each, weight)
        zeros = part.size - np.count_nonzero(part != 0)
        part *= 1 / self.bin_width
        counts = np.bincount((part + BINS // 2).astype(np.intp).clip(0, BINS - 1), minlength=BINS)
        counts[BINS // 2] -= zeros
        self.counts += counts * each
        self.zeros += zeros * each

    def histogram(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Centres and weights of the bins that hold anything but exact zeros."""
        if not self.weight:
            raise InputError("No finite value has been seen. Calibrate on at least one sample first.")
        used = np.flatnonzero(self.counts)
        centres = ((used - BINS // 2 + 0.5) * self.bin_width).clip(self.minimum, self.maximum)
        return centres, self.counts[used]

    def percentile(self, percent: float) -> float:
        centres, counts = self.histogram()
        if not 0 < percent < 100:
            return self.minimum if percent <= 0 else self.maximum
        at = np.searchsorted(centres, 0)
        running = np.cumsum(np.insert(counts, at, self.zeros))
        return float(np.insert(centres, at, 0)[np.searchsorted(running, running[-1] * percent / 100)])

    def _follow_extremes(self, low: float, high: float, weight: float) -> None:
        self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)
        self._moving_weight = self._moving_weight * self.momentum + weight
        self.moving_minimum += (low - self.moving_minimum) * weight / self._moving_weight
        self.moving_maximum += (high - self.moving_maximum) * weight / self._moving_weight
        reach = max(-low, high)
        needed = math.frexp(reach / (BINS // 2))[1] if reach else SMALLEST_EXPONENT
        if needed > self.exponent:
            shift = min(needed - self.exponent, BINS.bit_length())
            merged = (np.arange(-BINS // 2, BINS // 2) >> shift) + BINS // 2
            self.counts, self.exponent = np.bincount(merged, self.counts, BINS).astype(np.float64), needed

    def _follow_moments(self, values: NDArray[np.float64], each: float, array_weight: float) -> None:
        """Chan, Golub and LeVeque's pairwise update."""
        weight, mean = each * values.size, float(values.mean())
        centred, gap, total = values - mean, mean - self.mean, self.weight + weight
        self._squares += each * float(centred @ centred) + gap * gap * self.weight * weight / total
        self.mean += gap * weight / total
        self.moving_mean += (mean - self.moving_mean) * array_weight / self._moving_weight
        self.weight = total


def _stride(size: int, at_most: int | None) -> int:
    """Shares no factor with the size, so that it meets every channel and column."""
    stride = 1 if at_most is None else max(size // at_most, 1)
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride
