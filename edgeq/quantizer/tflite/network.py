"""A TFLite graph in the words of the methods."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.quantizer.network import UNBOUNDED, Kind, Network, Node
from edgeq.quantizer.tflite.graph.operators import (
    NO_ACTIVATION,
    RELU,
    RELU6,
    RESHAPES,
    ROWS,
    Role,
    fused_activation,
    operand_positions,
    row_of,
)
from edgeq.quantizer.tflite.graph.restore import representable_range
from edgeq.quantizer.tflite.graph.weights import as_weights, data_of, has_weights, is_table_lookup

BOUNDS = {RELU: (0.0, math.inf), RELU6: (0.0, 6.0)}  # by fused activation
KINDS = {
    "FULLY_CONNECTED": Kind.DENSE,
    "CONV_2D": Kind.CONVOLUTION,
    "TRANSPOSE_CONV": Kind.CONVOLUTION,
    "DEPTHWISE_CONV_2D": Kind.DEPTHWISE,
    "EMBEDDING_LOOKUP": Kind.LOOKUP,
    "BATCH_MATMUL": Kind.PRODUCT,
    "SOFTMAX": Kind.SOFTMAX,
    "MEAN": Kind.MEAN,
    **dict.fromkeys(RESHAPES, Kind.RESHAPE),
    **dict.fromkeys(("CONCATENATION", "PACK"), Kind.JOIN),
    **dict.fromkeys(
        ("TRANSPOSE", "STRIDED_SLICE", "SLICE", "SPLIT", "SPLIT_V", "UNPACK", "PADV2"), Kind.MOVE
    ),
}
ROOTS = ("RSQRT", "SQRT")


def _averaged_axes(mean: Operator) -> list[int] | None:
    axes, rank = mean.operands[-1].data, max(len(mean.operands[0].shape), 1)
    return None if axes is None else [axis % rank for axis in axes.reshape(-1).tolist()]


def _kind(operator: Operator, has_roots: bool) -> Kind:
    if operator.kind in (*ROOTS, "LOG", "DIV"):
        return Kind.STEEP if operator.operands and operator.operands[-1].data is None else Kind.OTHER
    if is_table_lookup(operator):
        return Kind.LOOKUP
    if not row_of(operator) or all(tensor.data is not None for tensor in operator.operands):
        return Kind.OTHER
    last_axis = len(operator.operands[0].shape) - 1
    if operator.kind == "MEAN" and has_roots and _averaged_axes(operator) == [last_axis]:
        return Kind.NORM  # TFLite spells a layer norm out
    return KINDS.get(operator.kind, Kind.OTHER)


def _is_channelwise(operator: Operator) -> bool:
    row = row_of(operator)
    if not row or not row.channelwise or fused_activation(operator) not in (NO_ACTIVATION, RELU):
        return False
    tensors = [*filter(None, map(operator.input, operand_positions(operator))), *operator.outputs]
    if operator.kind == "MEAN":
        axes = _averaged_axes(operator)
        if axes is None or len(tensors[0].shape) - 1 in axes:
            return False
    return all(t.is_float_activation and t.shape[-1:] == tensors[0].shape[-1:] for t in tensors)


def _node(whole: Graph, operator: Operator, has_roots: bool) -> Node:
    row, ending = row_of(operator), fused_activation(operator)
    weights = as_weights(whole, operator) if has_weights(operator) else None
    constants = [t.data for t in operator.operands if t.data is not None and t.type == "float32"]
    inputs = tuple(tensor for tensor in operator.operands if tensor.data is None)
    is_scalable = False
    if weights and row and row.role is Role.WEIGHTED:
        # A transposed convolution takes its size first, and its values after that.
        inputs = tuple(sorted(inputs, key=lambda tensor: tensor is not data_of(operator)))
        is_scalable = operator.outputs[0].shape[-1:] == (weights.outputs,)
    return Node(
        operator.name,
        _kind(operator, has_roots),
        inputs,
        operator.outputs,
        weights,
        constants=() if weights else tuple(constants),
        bounds=BOUNDS.get(ending, UNBOUNDED),
        is_observed=row is not None,
        is_channelwise=_is_channelwise(operator),
        is_scalable=is_scalable and ending in (NO_ACTIVATION, RELU, RELU6),
        keeps_range=operator.kind in ROWS and ROWS[operator.kind].role is Role.SAME,
        saturates_at=row.saturates_at if row else None,
    )


def network_of(graph: Graph, whole: Graph, has_state: bool, source_grids: Mapping[Tensor, Tensor]) -> Network:
    """`whole` holds the graph's operators, and then those of the graphs that it calls."""
    has_roots = any(operator.kind in ROOTS for operator in graph.operators)
    nodes = [_node(whole, operator, has_roots) for operator in whole.operators]
    activations = [tensor for tensor in graph.tensors if tensor.data is None]
    dequantized = {op.outputs[0] for op in graph.operators if op.kind == "DEQUANTIZE"}
    return Network(
        tuple(nodes[: len(graph.operators)]),
        graph.inputs,
        graph.outputs,
        shapes={tensor: tensor.shape for tensor in activations if tensor.is_float_activation},
        portable=_portable(activations, graph),
        has_state=has_state,
        called=tuple(nodes[len(graph.operators) :]),
        source_ranges={tensor: representable_range(own) for tensor, own in source_grids.items()},
        fixed_ranges=frozenset(
            t for t, own in source_grids.items() if own in graph.outputs or t in dequantized
        ),
    )


def _portable(activations: Iterable[Tensor], graph: Graph) -> frozenset[Tensor]:
    """Where the inputs have one size, an axis that the file leaves free still has the same size in each call.

    Without them a model that computes its own spectrogram would be run from its start for every layer.
    """
    sizes_vary = any(port.free_axes for port in graph.inputs)
    numeric = (tensor for tensor in activations if tensor.port().dtype.kind in "fiub")
    return frozenset(tensor for tensor in numeric if not (sizes_vary and tensor.free_axes))
