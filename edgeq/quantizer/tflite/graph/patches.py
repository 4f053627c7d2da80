"""A layer's input as rows of the matrix product that the layer is."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tflite
from numpy.typing import NDArray

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.linear import Floats
from edgeq.quantizer.tflite.graph.operators import RESHAPES
from edgeq.quantizer.tflite.graph.rewrites import same_padding, window_reach
from edgeq.quantizer.tflite.graph.weights import data_of, groups_of, matrix_shape

UNFOLDABLE = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# A pooled input gives one row a sample, far too few. The positions that were pooled vary in much the
# same directions, so they stand in for more samples, drawn up to this far from their mean.
POOLED_SPREAD = 0.6
GOLDEN = (5**0.5 - 1) / 2

Unfold = Callable[[Floats, int, int], Floats]  # (values, rows wanted, seed) -> groups × rows × inputs


def pool_before(graph: Graph, operator: Operator) -> Operator | None:
    """The global average whose result is all that a dense layer reads."""
    tensor = data_of(operator)
    while (before := graph.producers.get(tensor)) and before.kind in RESHAPES:
        tensor = before.operands[0]
    if before is None or before.kind != "MEAN" or operator.kind == "DEPTHWISE_CONV_2D":
        return None
    pooled = before.operands[0]
    return before if pooled.shape[-1:] == (tensor.size,) == matrix_shape(operator)[1:] else None


def _pick(available: int, wanted: int, seed: int) -> NDArray[np.intp]:
    """Positions spread by the golden ratio, each sample going on where the last one stopped."""
    if wanted >= available:
        return np.arange(available)
    return np.sort((np.arange(seed * wanted, (seed + 1) * wanted) * GOLDEN % 1 * available).astype(np.intp))


def unfolder(graph: Graph, operator: Operator, samples: int) -> tuple[Tensor, Unfold]:
    """The tensor to watch, and how to take rows from it."""
    inputs = matrix_shape(operator)[1]
    spread = POOLED_SPREAD * min(inputs / samples, 1) ** 0.5

    def dense(values: Floats, wanted: int, seed: int) -> Floats:
        rows = values.reshape(-1, inputs)
        return rows[None, _pick(len(rows), wanted, seed)]

    def pooled(values: Floats, wanted: int, seed: int) -> Floats:
        rows, mean = dense(values, wanted, seed), values.reshape(-1, inputs).mean(0)
        return np.asarray(mean + spread * (rows - rows.mean(1)), np.float32)

    def windows(values: Floats, wanted: int, seed: int) -> Floats:
        return _windows(operator, values, wanted, seed)

    if pool := pool_before(graph, operator):
        return pool.operands[0], pooled
    return data_of(operator), dense if operator.kind == "FULLY_CONNECTED" else windows


def _windows(operator: Operator, values: Floats, wanted: int, seed: int) -> Floats:
    batch, *sides, channels = values.shape
    same = operator.options.get("Padding", tflite.Padding.SAME) == tflite.Padding.SAME
    padding = same_padding(operator, tuple(sides)) if same else [[0, 0], [0, 0]]
    reach = window_reach(operator)
    counts = [
        (side + sum(pads) - (size - 1) * dilation - 1) // stride + 1
        for side, pads, (size, stride, dilation) in zip(sides, padding, reach, strict=True)
    ]
    image, *corners = np.unravel_index(_pick(batch * counts[0] * counts[1], wanted, seed), (batch, *counts))
    ys, xs = (
        corner[:, None] * stride - pads[0] + np.arange(size) * dilation
        for corner, pads, (size, stride, dilation) in zip(corners, padding, reach, strict=True)
    )
    inside_y, inside_x = ys.clip(0, sides[0] - 1), xs.clip(0, sides[1] - 1)
    rows = values[image[:, None, None], inside_y[:, :, None], inside_x[:, None, :]]
    rows[(ys != inside_y)[:, :, None] | (xs != inside_x)[:, None, :]] = 0
    groups = groups_of(operator)
    by_group = rows.reshape(len(rows), -1, groups, channels // groups).transpose(2, 0, 1, 3)
    return np.ascontiguousarray(by_group).reshape(groups, len(rows), -1)  # BLAS is many times faster so
