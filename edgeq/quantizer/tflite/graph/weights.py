"""A weighted operator's constants, seen as a matrix with one row for each output channel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights, WindowAxis
from edgeq.quantizer.tflite.graph.operators import ROWS, row_of


def has_weights(operator: Operator) -> bool:
    row = row_of(operator)
    return row is not None and row.weights is not None


def is_table_lookup(operator: Operator) -> bool:
    return (
        operator.kind == "GATHER" and row_of(operator) is not None and operator.operands[0].data is not None
    )


def weighted(graph: Graph) -> list[Operator]:
    return list(filter(has_weights, graph.operators))


def weights_of(operator: Operator) -> Tensor:
    tensor = operator.input(ROWS[operator.kind].weights)
    assert tensor is not None
    return tensor


def data_of(operator: Operator) -> Tensor:
    tensor = operator.input((ROWS[operator.kind].operands or (0,))[0])
    assert tensor is not None
    return tensor


def matrix_shape(operator: Operator) -> tuple[int, int]:
    tensor = weights_of(operator)
    outputs = tensor.shape[ROWS[operator.kind].axis]
    return outputs, tensor.size // outputs


def matrix_of(operator: Operator) -> Floats:
    return np.moveaxis(weights_of(operator).values, ROWS[operator.kind].axis, 0).reshape(
        matrix_shape(operator)
    )


def in_stored_layout(operator: Operator, matrix: NDArray[Any]) -> NDArray[Any]:
    return (matrix.T if ROWS[operator.kind].axis else matrix).reshape(weights_of(operator).shape)


def groups_of(operator: Operator) -> int:
    """How many independent sets of input channels the operator has."""
    if operator.kind == "DEPTHWISE_CONV_2D":
        return data_of(operator).shape[-1]
    return data_of(operator).shape[-1] // weights_of(operator).shape[-1] if operator.kind == "CONV_2D" else 1


def window_of(operator: Operator) -> tuple[WindowAxis, ...]:
    """A convolution's, for the height and then the width."""
    options, sizes = operator.options, weights_of(operator).shape[1:3]
    padding = (0, 0) if options.get("Padding") == tflite.Padding.VALID else None
    return tuple(
        WindowAxis(size, options.get(f"Stride{side}", 1), options.get(f"Dilation{side}Factor", 1), padding)
        for size, side in zip(sizes, "HW", strict=True)
    )


def padding_of(operator: Operator, source: Tensor) -> list[list[int]]:
    """What a convolution adds before and after each of the four axes of `source`."""
    sides = zip(window_of(operator), source.shape[1:3], strict=True)
    return [[0, 0], *(list(axis.padding_for(side)) for axis, side in sides), [0, 0]]


def as_weights(graph: Graph, operator: Operator) -> Weights:
    row, groups = ROWS[operator.kind], groups_of(operator)
    outputs, inputs = matrix_shape(operator)
    input_shape = data_of(operator).shape
    channels = input_shape[-1] if row.operands and input_shape else 0
    if not (groups and channels) or outputs % groups or inputs % (channels // groups):
        channels = 0
    window: tuple[WindowAxis, ...] | None = None
    if operator.kind == "FULLY_CONNECTED" or is_pointwise(operator):
        window = ()
    elif operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        window = window_of(operator)
    is_shared = len(graph.consumers[weights_of(operator)]) > 1
    stored_bias = operator.input(row.bias)
    bias = None if stored_bias is None else stored_bias.values.reshape(-1)
    return Weights(matrix_of(operator), bias, channels, groups, window, is_shared)


def with_constants(operator: Operator, matrix: Floats, bias: Floats | None) -> Operator:
    row = ROWS[operator.kind]
    assert row.weights is not None
    changes = {row.weights: replace(weights_of(operator), data=in_stored_layout(operator, matrix))}
    if bias is not None and row.bias is not None and (tensor := operator.input(row.bias)):
        changes[row.bias] = replace(tensor, data=bias.reshape(tensor.shape))
    return operator.with_inputs(changes)


def is_pointwise(operator: Operator) -> bool:
    if operator.kind != "CONV_2D" or weights_of(operator).shape[1:] != (1, 1, data_of(operator).shape[-1]):
        return False
    return operator.options.get("StrideW") == operator.options.get("StrideH") == 1
