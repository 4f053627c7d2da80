"""Expand a constant stored in TFLite's sparse layout (TACO's dense and CSR levels, with blocks)."""

from __future__ import annotations

from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def _indices(kind: int, table: Any) -> NDArray[np.int64]:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64)


def densify(values: NDArray[Any], shape: tuple[int, ...], sparsity: Any) -> NDArray[Any]:
    if max(sparsity.TraversalOrderLength(), sparsity.BlockMapLength()) > 2 * len(shape):
        raise ValueError("a sparse tensor has more levels than its axes and their blocks")
    order = [sparsity.TraversalOrder(n) for n in range(sparsity.TraversalOrderLength())]
    blocked_axes = [sparsity.BlockMap(n) for n in range(sparsity.BlockMapLength())]
    dense = np.zeros(shape, values.dtype)
    coordinates: dict[int, NDArray[np.int64]] = {}
    sizes, count = {}, 1
    for depth, axis in enumerate(order):
        level = sparsity.DimMetadata(depth)
        if level.Format() == tflite.DimensionType.DENSE:
            sizes[axis] = level.DenseSize()
            if max(count, 1) * sizes[axis] > dense.size:
                raise ValueError("a sparse tensor is larger than its shape")
            children, index = np.full(count, sizes[axis]), np.tile(np.arange(sizes[axis]), count)
        else:
            children = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            index = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            if children.sum() != len(index) or len(index) > dense.size:
                raise ValueError("a sparse tensor's segments do not match its indices")
        coordinates = {known: np.repeat(at, children) for known, at in coordinates.items()} | {axis: index}
        count = len(index)
    for block, axis in enumerate(blocked_axes, start=len(shape)):
        coordinates[axis] = coordinates[axis] * sizes[block] + coordinates[block]
    dense[tuple(coordinates[axis] for axis in range(len(shape)))] = values
    return dense
