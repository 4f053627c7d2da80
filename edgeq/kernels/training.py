"""Fake quantization for training, with a learned step size (LSQ, Esser et al. 2020) and zero point."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.errors import InputError
from edgeq.kernels import linear
from edgeq.kernels.linear import SMALLEST_SCALE, Floats, Grid, code_range
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.tensors import quantize


class Gradients(NamedTuple):
    values: Floats
    scale: Floats
    zero_point: Floats


class FakeQuantizer:
    """Rounds in the forward pass and lets gradients through in the backward pass.

    `scale` and `zero_point` are float arrays for any optimiser to change in place. They start from
    `initial`, by the scheme's method.
    """

    def __init__(self, initial: ArrayLike, scheme: Scheme) -> None:
        if scheme.has_levels or scheme.granularity not in ("tensor", "channel"):
            raise InputError("Training needs an even grid, per tensor or per channel. Change the scheme.")
        if not np.size(initial):
            raise InputError("No value has been seen. Start from the weights or a batch of activations.")
        start = quantize(initial, scheme)
        shape = [1] * len(start.shape) if scheme.granularity == "channel" else []
        if shape:
            shape[scheme.axis] = -1
        self.scheme, self.enabled = scheme, True
        self.scale: Floats = start.scale.reshape(shape).copy()
        self.zero_point: Floats = start.zero_point.reshape(shape).astype(np.float32)

    def __call__(self, values: ArrayLike) -> Floats:
        real, grid = np.asarray(values, np.float32), self._grid()
        return linear.dequantize(linear.quantize(real, grid), grid) if self.enabled else real

    def gradients(self, values: ArrayLike, upstream: ArrayLike, factor: float | None = None) -> Gradients:
        """`upstream` is the gradient at the output. `factor` damps the grid's own; LSQ's by default."""
        real, gradient, grid = np.asarray(values, np.float32), np.asarray(upstream, np.float32), self._grid()
        if not self.enabled:
            return Gradients(gradient, np.zeros_like(self.scale), np.zeros_like(self.zero_point))
        if factor is None:
            factor = (real.size / self.scale.size * grid.high) ** -0.5
        exact = real * (np.float32(1) / grid.scale)
        steps = np.rint(exact).clip(grid.low - grid.zero_point, grid.high - grid.zero_point)
        inside = steps == np.rint(exact)
        by_scale = gradient * (steps - np.where(inside, exact, 0))
        by_zero_point = gradient * np.where(inside | self.scheme.symmetric, 0, -grid.scale)
        return Gradients(
            gradient * inside, self._summed(by_scale * factor), self._summed(by_zero_point * factor)
        )

    def _grid(self) -> Grid:
        low, high = code_range(self.scheme.bits, self.scheme.signed)
        zero_point = np.asarray(np.rint(self.zero_point).clip(low, high), np.int32)
        return Grid(np.asarray(np.maximum(self.scale, SMALLEST_SCALE), np.float32), zero_point, low, high)

    def _summed(self, each: NDArray[Any]) -> Floats:
        kept = self.scheme.axis % each.ndim if self.scale.ndim else None
        total = each.sum(tuple(axis for axis in range(each.ndim) if axis != kept))
        return np.asarray(total, np.float32).reshape(self.scale.shape)
