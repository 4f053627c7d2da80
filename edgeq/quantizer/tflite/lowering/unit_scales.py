"""Give a tensor between two integer layers a scale of 1, which saves four bytes for each channel.

A bias's scales are its weights' times its input's. With an input scale of 1 they are the same vector, and
the file holds it once. The weights' scales take up the difference, so the integer arithmetic is unchanged.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeq.formats.tflite.graph import Graph, Operator, Quantization, Tensor
from edgeq.quantizer.tflite.graph.operators import (
    NO_ACTIVATION,
    RELU,
    RELU6,
    ROWS,
    Role,
    fused_activation,
    has_known_shape,
)
from edgeq.quantizer.tflite.graph.weights import data_of, weights_of

TOP_CODE = 127


def _is_integer_layer(operator: Operator) -> bool:
    if not has_known_shape(operator) or ROWS[operator.kind].role is not Role.WEIGHTED:
        return False
    ends = (data_of(operator), *operator.outputs)
    constants = filter(None, (weights_of(operator), operator.input(ROWS[operator.kind].bias)))
    return all(t.type == "int8" and t.quantization for t in ends) and all(t.quantization for t in constants)


def _ignores_scale(writer: Operator) -> bool:
    """ReLU6 does where the codes end before 6, as it is then a ReLU."""
    port = writer.outputs[0].port()
    if fused_activation(writer) == RELU6:
        return port.zero_point + round(6 / port.scale) >= TOP_CODE
    return fused_activation(writer) in (NO_ACTIVATION, RELU)


def _with_scale(tensor: Tensor, scale: np.typing.NDArray[np.float32]) -> Tensor:
    assert tensor.quantization is not None
    return replace(tensor, quantization=replace(tensor.quantization, scale=scale))


def _rescaled(operator: Operator, units: dict[Tensor, Tensor]) -> Operator:
    row, inlet, outlet = ROWS[operator.kind], data_of(operator), operator.outputs[0]
    weights, bias = weights_of(operator), operator.input(row.bias)
    assert row.weights is not None and weights.quantization is not None
    growth_in, growth_out = (1 / t.port().scale if t in units else 1.0 for t in (inlet, outlet))
    scale = (weights.quantization.scale.astype(np.float64) * growth_out / growth_in).astype(np.float32)
    changes = {row.weights: _with_scale(weights, scale)}
    if bias is not None and row.bias is not None:
        changes[row.bias] = _with_scale(bias, scale * np.float32(units.get(inlet, inlet).port().scale))
    if outlet in units and fused_activation(operator) == RELU6:
        operator = operator.with_options(FusedActivationFunction=RELU)
    return operator.with_inputs(changes)


def with_unit_scales(graph: Graph) -> Graph:
    layers = set(filter(_is_integer_layer, graph.operators))
    units = {
        tensor: replace(tensor, quantization=Quantization.single(1, tensor.port().zero_point))
        for tensor, writer in graph.producers.items()
        if writer in layers
        and _ignores_scale(writer)
        and tensor not in graph.outputs
        and layers.issuperset(graph.consumers[tensor])
    }
    return graph.with_operators(
        operator
        if units.keys().isdisjoint((*operator.operands, *operator.outputs))
        else _rescaled(operator, units)
        for operator in graph.operators
    ).substituted(units)
