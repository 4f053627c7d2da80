"""How far tensors are from their source: all that can be measured with no graph to run."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edgeq.formats.checkpoint.tensor import StoredTensor
from edgeq.kernels.linear import Floats


@dataclass(frozen=True)
class Error:
    signal: float = 0.0  # sums of squares
    noise: float = 0.0
    largest: float = 0.0

    def __add__(self, other: Error) -> Error:
        return Error(self.signal + other.signal, self.noise + other.noise, max(self.largest, other.largest))

    @property
    def relative(self) -> float:
        """The RMS error over the RMS value."""
        return math.sqrt(self.noise / (self.signal or self.noise or 1))


def error_of(wanted: Floats, got: Floats) -> Error:
    """Infinite where the two differ in their NaNs or infinities."""
    finite = np.isfinite(wanted) & np.isfinite(got)
    if not finite.all():
        if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
            return Error(1.0, math.inf, math.inf)
        wanted, got = wanted[finite], got[finite]
    signal = wanted.astype(np.float64).reshape(-1)
    gaps = np.abs(signal - got.reshape(-1))
    return Error(float(signal @ signal), float(gaps @ gaps), float(gaps.max(initial=0)))


def error_between(source: StoredTensor, other: StoredTensor) -> Error:
    def values(tensor: StoredTensor, start: int, stop: int) -> Floats:
        if tensor.type == "complex64":
            return tensor.read(start, stop).view(np.float32)
        return tensor.floats(start, stop)

    return sum((error_of(values(source, *p), values(other, *p)) for p in source.pieces()), Error())
