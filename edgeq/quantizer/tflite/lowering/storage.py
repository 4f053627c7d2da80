"""Constants stored in fewer bytes than the float32 that their operator computes with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeq.formats.tflite.graph import Graph, Operator, Quantization, Tensor
from edgeq.quantizer.tflite.graph.restore import conversion

FLOAT16_MAX = 65504.0
WORTH_A_DEQUANTIZE = 96  # values; on fewer, the operator costs more bytes than it saves
FEWEST_FOR_A_SCALE = 32  # values in a channel, whose scale and zero point take twelve bytes
TOP_CODE = 127


def halved(tensor: Tensor) -> Tensor | None:
    if tensor.data is None or tensor.size < WORTH_A_DEQUANTIZE or np.abs(tensor.data).max() > FLOAT16_MAX:
        return None
    return replace(tensor, type="float16", data=tensor.data.astype(np.float16))


def as_int8(tensor: Tensor, axis: int | None) -> Tensor:
    """With a scale for each slice of `axis`, or one for all."""
    if axis is not None and tensor.size < FEWEST_FOR_A_SCALE * tensor.shape[axis]:
        axis = None
    others = tuple(n for n in range(len(tensor.shape)) if n != axis)
    peaks = np.abs(tensor.values).max(others, keepdims=True)
    scale = np.where(peaks > 1e-30, peaks / TOP_CODE, 1).astype(np.float32)
    quantization = Quantization(scale.reshape(-1), np.zeros(scale.size, np.int64), axis or 0)
    codes = np.rint(tensor.values / scale).astype(np.int8)
    return replace(tensor, type="int8", data=codes, quantization=quantization)


def expansion(stored: Tensor) -> Operator:
    """The runtime does this once, as it loads the model."""
    return conversion(stored, replace(stored, type="float32", data=None, quantization=None))


def with_source_storage(graph: Graph, stored_as: Mapping[Tensor, Tensor], is_float16: bool) -> Graph:
    """Constants that are left float go back to the form that the source held them in.

    `is_float16` says that the source's weights are, which then holds for those that a pass has changed too.
    """
    # XNNPACK refuses a layer with integer weights whose bias is not a plain constant.
    integer = (
        op for op in graph.operators if any(t.data is not None and t.quantization for t in op.operands)
    )
    plain = {*graph.outputs, *(tensor for operator in integer for tensor in operator.operands)}
    expansions = {}
    for tensor in graph.tensors:
        if tensor.type == "float32" and tensor.data is not None and tensor not in plain:
            stored = stored_as.get(tensor) or (halved(tensor) if is_float16 else None)
            if stored is not None and stored.size >= WORTH_A_DEQUANTIZE:
                expansions[tensor] = expansion(stored)
    if not expansions:
        return graph
    graph = graph.substituted({tensor: operator.outputs[0] for tensor, operator in expansions.items()})
    return graph.with_operators((*expansions.values(), *graph.operators))
