"""What each channel of an activation holds, over many samples. Channels lie on the last axis."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from edgeq.kernels.linear import Floats

MOMENT_ROWS = 64  # of each sample
KEPT_PEAKS = 160  # samples; later ones are merged into the last, so that memory stays flat
WIDE_ROW = 1024  # NumPy reduces wide rows many times faster than narrow ones


@dataclass(eq=False)
class Channels:
    """Extremes are kept for the odd and the even samples apart."""

    lows: Floats  # 2 × channels
    highs: Floats
    mean: Floats
    power: Floats  # the mean square
    count: int = 0  # of the values seen
    peaks: list[Floats] = field(default_factory=list)  # each sample's lows and highs

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Channels:
        """A scalar, or a tensor that was empty, has one channel."""
        width = max(shape[-1], 1) if shape else 1
        lows, highs = np.zeros((2, 2, width), np.float32)
        mean, power = np.zeros((2, width), np.float32)
        return cls(lows, highs, mean, power)

    @property
    def range(self) -> tuple[float, float]:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def variance(self) -> Floats:
        return np.asarray(np.maximum(self.power - self.mean**2, 0))

    def times(self, factors: Floats) -> Channels:
        lows, highs = self.lows * factors, self.highs * factors
        return Channels(lows, highs, self.mean * factors, self.power * factors**2, self.count)

    def record(self, values: Floats, half: int, share: float, is_rectified: bool) -> None:
        """`share` is this sample's part in the means."""
        width = len(self.mean)
        self.count += values.size
        if not values.size:
            return
        if values.size % width:  # a last axis whose size is set at run time has no channels
            values = np.repeat([[values.min()], [values.max()]], width, axis=1)
        rows = values.reshape(-1, width)
        peaks = _peaks(rows, is_rectified)
        np.minimum(self.lows[half], peaks[0], out=self.lows[half])
        np.maximum(self.highs[half], peaks[1], out=self.highs[half])
        if len(self.peaks) < KEPT_PEAKS:
            self.peaks.append(peaks)
        else:
            last = self.peaks[-1]
            last[:] = np.minimum(last[0], peaks[0]), np.maximum(last[1], peaks[1])
        some = rows[:: len(rows) // MOMENT_ROWS | 1]
        self.mean[:] += some.sum(0) * (share / len(some))
        self.power[:] += np.einsum("rc,rc->c", some, some) * (share / len(some))


def _peaks(rows: Floats, is_rectified: bool) -> Floats:
    """Each column's lowest and highest value."""
    width = rows.shape[1]
    # Where a column's values lie side by side, as in ONNX, laying rows end to end would copy them all.
    fold = math.gcd(len(rows), 1 << (WIDE_ROW // width).bit_length()) if rows.flags.c_contiguous else 1
    wide = rows.reshape(-1, fold * width)
    peaks = np.zeros((2, width), np.float32)
    if not is_rectified:
        wide.min(0).reshape(fold, width).min(0, out=peaks[0])
    wide.max(0).reshape(fold, width).max(0, out=peaks[1])
    return peaks
