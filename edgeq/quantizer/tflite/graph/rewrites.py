"""Rewrites that leave a float graph's function as it is and make it quantize better."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import tflite

from edgeq.formats.tflite.graph import Graph, Operator, Tensor, constant
from edgeq.quantizer.tflite.graph.operators import RELU, RELU6, fused_activation, row_of
from edgeq.quantizer.tflite.graph.weights import padding_of

TAKES_ACTIVATION = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MUL")


def _replaced(graph: Graph, changes: Mapping[Operator, Operator | None]) -> Graph:
    return graph.with_operators(
        filter(None, (changes.get(operator, operator) for operator in graph.operators))
    )


def as_dense(operator: Operator) -> Operator:
    """A FULLY_CONNECTED over the last axis, in the place of `operator`."""
    options = {"FusedActivationFunction": fused_activation(operator), "KeepNumDims": True}
    return replace(
        operator, kind="FULLY_CONNECTED", options_table="FullyConnectedOptions", options=options, version=6
    )


def matmul_as_dense(graph: Graph) -> Graph:
    """A product with a constant matrix gains per-channel scales and compensated rounding."""
    changes = {}
    transposes: dict[tuple[Tensor, bool], Tensor] = {}
    for operator in graph.operators:
        if operator.kind != "BATCH_MATMUL" or not row_of(operator) or operator.options.get("AdjX"):
            continue
        x, matrix = operator.operands[:2]
        one_matrix = 2 <= len(matrix.shape) <= len(x.shape) and set(matrix.shape[:-2]) <= {1}
        if matrix.data is not None and x.data is None and one_matrix:
            rows, flipped = matrix.data.reshape(matrix.shape[-2:]), not operator.options.get("AdjY")
            weights = transposes.setdefault((matrix, flipped), constant(rows.T if flipped else rows))
            changes[operator] = replace(as_dense(operator), inputs=(x, weights, None))
    return _replaced(graph, changes)


def fuse_activations(graph: Graph) -> Graph:
    """Half of the codes would be spent on values that the ReLU then throws away."""
    changes: dict[Operator, Operator | None] = {}
    for operator in graph.operators:
        if operator.kind in TAKES_ACTIVATION and row_of(operator) and operator.options_table:
            after = graph.sole_consumer(operator.outputs[0])
            if after and after.kind in ("RELU", "RELU6") and row_of(after) and not fused_activation(operator):
                fused = operator.with_options(FusedActivationFunction=RELU if after.kind == "RELU" else RELU6)
                changes[operator], changes[after] = replace(fused, outputs=after.outputs), None
    return _replaced(graph, changes)


def fold_padding(graph: Graph) -> Graph:
    """A PAD that only spells out its convolution's SAME padding."""
    changes: dict[Operator, Operator | None] = {}
    for pad in graph.operators:
        if pad.kind == "PAD" and row_of(pad) and pad.operands[-1].data is not None:
            x, conv = pad.operands[0], graph.sole_consumer(pad.outputs[0])
            if conv and conv.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and row_of(conv) and not x.free_axes:
                same = padding_of(conv.with_options(Padding=tflite.Padding.SAME), x)
                if (
                    conv.options.get("Padding") == tflite.Padding.VALID
                    and pad.operands[-1].values.tolist() == same
                ):
                    changes[conv] = conv.with_inputs({0: x}).with_options(Padding=tflite.Padding.SAME)
                    changes[pad] = None
    return _replaced(graph, changes)


def global_pool_as_mean(graph: Graph) -> Graph:
    """A pool must keep its input's scale, which is far too coarse for an average. MEAN has its own."""
    changes = {}
    for pool in graph.operators:
        if pool.kind == "AVERAGE_POOL_2D" and row_of(pool) and not fused_activation(pool):
            x, window = pool.operands[0], (pool.options.get("FilterHeight"), pool.options.get("FilterWidth"))
            if window == x.shape[1:3] and pool.outputs[0].shape[1:3] == (1, 1) and not x.free_axes:
                axes = constant(np.array([1, 2], np.int32))
                changes[pool] = Operator(
                    "MEAN", (x, axes), pool.outputs, "ReducerOptions", {"KeepDims": True}, name=pool.name
                )
    return _replaced(graph, changes)


REWRITES: tuple[Callable[[Graph], Graph], ...] = (
    matmul_as_dense,
    fuse_activations,
    fold_padding,
    global_pool_as_mean,
)
