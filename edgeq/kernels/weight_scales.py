"""Symmetric scales for weights, one for each run of values along the last axis."""

from __future__ import annotations

import numpy as np

from edgeq.kernels.linear import CHUNK_VALUES, SMALLEST_SCALE, Floats, code_range

# Shares of the covering scale that the search tries.
FEW_BIT_SHRINKS = tuple(np.linspace(1.05, 0.4, 14))
MANY_BIT_SHRINKS = (1.0, 0.97, 0.93, 0.88, 0.8)


def weight_codes(bits: int) -> tuple[int, int]:
    """From 8 bits up the lowest code stays unused: SIMD kernels overflow on −128 × −128."""
    low, high = code_range(bits)
    return (-high if bits >= 8 else low), high


def covering_scale(weights: Floats, bits: int) -> Floats:
    """The finest scale that clips nothing."""
    low, high = weight_codes(bits)
    scale = np.maximum(weights.min(-1, keepdims=True) / low, weights.max(-1, keepdims=True) / high)
    return np.asarray(np.maximum(scale, SMALLEST_SCALE), np.float32)


def least_error_scale(weights: Floats, bits: int, importance: Floats | None = None) -> Floats:
    """The scale with the least squared error; `importance` broadcasts against the weights."""
    low, high = weight_codes(bits)
    shrinks = np.array(MANY_BIT_SHRINKS if bits >= 8 else FEW_BIT_SHRINKS, np.float32)
    scale = covering_scale(weights, bits)
    step = max(CHUNK_VALUES * len(weights) // weights.size, 1)
    for start in range(0, len(weights), step):
        rows = slice(start, start + step)
        in_steps = weights[rows] / scale[rows]
        errors = []
        for shrink in shrinks:
            error = in_steps / shrink
            error -= np.rint(error).clip(low, high)
            error *= error
            if importance is not None:
                error *= np.broadcast_to(importance, weights.shape)[rows]
            errors.append(error.sum(-1, keepdims=True) * shrink**2)
        scale[rows] *= shrinks[np.argmin(errors, axis=0)]
    return np.maximum(scale, np.float32(SMALLEST_SCALE))
