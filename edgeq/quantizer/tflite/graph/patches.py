"""A layer's input as rows of the matrix product that the layer is."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import tflite
from numpy.typing import NDArray

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.linear import Floats
from edgeq.quantizer.tflite.graph.operators import RESHAPES
from edgeq.quantizer.tflite.graph.rewrites import same_padding, window_reach
from edgeq.quantizer.tflite.graph.weights import data_of, groups_of, is_pointwise, matrix_shape

UNFOLDABLE = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# A pooled input gives one row a sample, far too few. The positions that were pooled vary in much the
# same directions, so they stand in for more samples, drawn up to this far from their mean.
POOLED_SPREAD = 0.6
OUTSIDE = -(2**40)  # stays negative whatever pixel's number is added to it
GOLDEN = (5**0.5 - 1) / 2

Indices = NDArray[np.int64]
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

    taps_for = lru_cache(1)(partial(_taps, operator))

    def windows(values: Floats, wanted: int, seed: int) -> Floats:
        return _windows(values, *taps_for(values.shape), groups_of(operator), wanted, seed)

    if pool := pool_before(graph, operator):
        return pool.operands[0], pooled
    is_dense = operator.kind == "FULLY_CONNECTED" or is_pointwise(operator)
    return data_of(operator), dense if is_dense else windows


def _taps(operator: Operator, shape: tuple[int, ...]) -> tuple[Indices, Indices]:
    """For each row of the output, where the input rows that it reads start; and likewise for its columns."""
    batch, height, width, _ = shape
    same = operator.options.get("Padding", tflite.Padding.SAME) == tflite.Padding.SAME
    padding = same_padding(operator, (height, width)) if same else [[0, 0], [0, 0]]
    tables = []
    for side, pixels, pads, reach in zip(
        (height, width), (width, 1), padding, window_reach(operator), strict=True
    ):
        size, stride, dilation = reach
        corners = np.arange(-pads[0], side + pads[1] - (size - 1) * dilation, stride)
        taps = corners[:, None] + np.arange(size) * dilation
        tables.append(np.where((taps >= 0) & (taps < side), taps * pixels, OUTSIDE))
    rows, columns = tables
    return np.concatenate([rows + image * height * width for image in range(batch)]), columns


def _windows(
    values: Floats, row_taps: Indices, column_taps: Indices, groups: int, wanted: int, seed: int
) -> Floats:
    y, x = np.divmod(_pick(len(row_taps) * len(column_taps), wanted, seed), len(column_taps))
    pixels = row_taps[y, :, None] + column_taps[x, None, :]
    channels = values.shape[-1]
    rows = values.reshape(-1, channels).take(np.maximum(pixels, 0), axis=0)
    rows[pixels < 0] = 0
    by_group = rows.reshape(len(rows), -1, groups, channels // groups).transpose(2, 0, 1, 3)
    return np.ascontiguousarray(by_group).reshape(groups, len(rows), -1)  # BLAS is many times faster so
