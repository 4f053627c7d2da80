"""A weighted operator's constants, seen as a matrix with one row for each output channel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.linear import Floats
from edgeq.quantizer.tflite.graph.operators import ROWS, row_of


@dataclass(frozen=True, eq=False)
class Rounded:
    codes: NDArray[np.int8]  # outputs × inputs
    scale: Floats  # 1 × 1, outputs × 1 or outputs × groups
    bias: Floats | None

    def real(self) -> Floats:
        grouped = self.codes.reshape(len(self.codes), self.scale.shape[1], -1)
        return np.asarray(grouped * self.scale[..., None], np.float32).reshape(self.codes.shape)


def has_weights(operator: Operator) -> bool:
    row = row_of(operator)
    return row is not None and row.weights is not None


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


def bias_of(operator: Operator) -> Floats | None:
    tensor = operator.input(ROWS[operator.kind].bias)
    return None if tensor is None else tensor.values.reshape(-1)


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


def by_input_channel(operator: Operator) -> Floats | None:
    """The weights as groups × outputs × taps × channels, if the input's last axis holds the channels."""
    channels, groups = data_of(operator).shape[-1:], groups_of(operator)
    if not ROWS[operator.kind].operands or not channels:
        return None
    outputs, inputs = matrix_shape(operator)
    if not groups or outputs % groups or inputs % (channels[0] // groups):
        return None
    return matrix_of(operator).reshape(groups, outputs // groups, -1, channels[0] // groups)


def with_constants(operator: Operator, matrix: Floats, bias: Floats | None) -> Operator:
    row = ROWS[operator.kind]
    assert row.weights is not None
    changes = {row.weights: replace(weights_of(operator), data=in_stored_layout(operator, matrix))}
    if bias is not None and row.bias is not None and (tensor := operator.input(row.bias)):
        changes[row.bias] = replace(tensor, data=bias.reshape(tensor.shape))
    return operator.with_inputs(changes)


def shares_weights(graph: Graph, operator: Operator) -> bool:
    return len(graph.consumers[weights_of(operator)]) > 1


def is_pointwise(operator: Operator) -> bool:
    if operator.kind != "CONV_2D" or weights_of(operator).shape[1:] != (1, 1, data_of(operator).shape[-1]):
        return False
    return operator.options.get("StrideW") == operator.options.get("StrideH") == 1
