"""What error-compensating rounding needs to know about a layer's inputs.

A holds patch rows from the model as quantized so far and F the same rows from the source. Arrays
lead with a groups axis, which is 1 for a dense layer and the channels for a depthwise one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from edgeq.kernels.cholesky import transposed
from edgeq.kernels.linear import Floats
from edgeq.kernels.parallel import in_threads

PANEL = 768


class Moments:
    def __init__(self, weights: Floats, centred: bool, threads: int = 1) -> None:
        """`weights` is groups × outputs × inputs. A layer with a bias is centred, as that absorbs means."""
        groups, outputs, inputs = weights.shape
        self._weights, self._centred, self._threads = weights, centred, threads
        self.hessian = np.zeros((groups, inputs, inputs), np.float32)  # AᵀA
        self.drift = np.zeros((groups, inputs, outputs), np.float32)  # Aᵀ(F − A)Wᵀ
        self.mean = np.zeros((groups, 1, inputs), np.float32)  # of A
        self.mean_gap = np.zeros_like(self.mean)  # of F − A
        self.rows = 0
        self._total = 0.0
        self._origin: Floats | None = None

    def add(self, quantized: Floats, source: Floats, row_weights: Floats) -> None:
        """Take groups × rows × inputs of A and F. Both arrays are used up."""
        source -= quantized
        if self._origin is None:
            # Sums about a rough mean do not cancel in float32.
            self._origin = quantized.mean(1, keepdims=True) * self._centred
        quantized -= self._origin
        self.mean += row_weights[None, None] @ quantized
        self.mean_gap += row_weights[None, None] @ source
        self.rows += len(row_weights)
        self._total += float(row_weights.sum())
        roots = np.sqrt(row_weights)[:, None]
        quantized *= roots

        def add_to_drift() -> None:
            self.drift += transposed(quantized) @ (source @ transposed(self._weights) * roots)

        def add_to_hessian(start: int) -> None:
            end = start + PANEL
            self.hessian[:, start:end, :end] += transposed(quantized[..., start:end]) @ quantized[..., :end]

        longest_first = range(0, quantized.shape[-1], PANEL)[::-1]
        tasks: list[Callable[[], None]] = [add_to_drift, *(partial(add_to_hessian, n) for n in longest_first)]
        in_threads(tasks, self._threads)

    def finish(self) -> None:
        """Turn the sums into covariances."""
        assert self._origin is not None, "no rows were added"
        for sums in (self.hessian, self.drift, self.mean, self.mean_gap):
            sums /= self._total
        column = transposed(self.mean) * self._centred
        self.drift -= column * (self.mean_gap @ transposed(self._weights))
        for start in range(0, self.hessian.shape[-1], PANEL):
            end = start + PANEL
            self.hessian[:, start:end, :end] -= column[:, start:end] * self.mean[..., :end]
            self.hessian[:, :start, start:end] = transposed(self.hessian[:, start:end, :start])
        self.mean += self._origin

    def bias_shift(self, rounded: Floats) -> Floats:
        """What to add to the bias so that the layer's mean output is the source's."""
        shift = self.mean @ transposed(self._weights - rounded) + self.mean_gap @ transposed(self._weights)
        return shift.reshape(-1)
