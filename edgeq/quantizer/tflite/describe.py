"""What `edgeq inspect` says about a TFLite model."""

from __future__ import annotations

import zlib
from collections import Counter
from dataclasses import replace

import numpy as np

from edgeq.card import FLOAT
from edgeq.formats.port import Port
from edgeq.formats.tflite.graph import Graph, Model, Tensor
from edgeq.quantizer.description import Description, LayerRow, PortRow
from edgeq.quantizer.model import port_row
from edgeq.quantizer.tflite.graph.operators import (
    CONVERSIONS,
    FEWEST_STORED,
    ROWS,
    has_known_shape,
    stored_weights,
)
from edgeq.quantizer.tflite.graph.subgraphs import is_weights


def _constant_bytes(model: Model) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for graph in model.graphs:
        for tensor in graph.tensors:
            sizes[tensor.type] += tensor.stored_bytes
    return +sizes


def _is_learned(graph: Graph, tensor: Tensor) -> bool:
    """Zeros are a loop's first state, and a few values that are only added are a mask or an offset."""
    is_offset = tensor.size < FEWEST_STORED and all(
        op.kind in ("ADD", "SUB") for op in graph.consumers[tensor]
    )
    return not is_offset and bool(tensor.values.any())


def weight_counts(model: Model) -> Counter[str]:
    """How many weights of each type the file holds, in any graph. Those stored once count once."""
    weights = (t for graph in model.graphs for t in graph.tensors if is_weights(t) and _is_learned(graph, t))
    distinct = {(t.type, t.size, zlib.crc32(np.ascontiguousarray(t.values).data)) for t in weights}
    counts: Counter[str] = Counter()
    for type, size, _ in distinct:
        counts[type] += size
    return counts


def stored_precision(model: Model) -> str:
    """The precision that most of a model's weights and activations suggest."""
    sizes = _constant_bytes(model)
    weights = max(("float32", "float16", "int8", "uint8", "int4"), key=sizes.__getitem__)
    activations = {tensor.type for tensor in model.main.tensors if tensor.data is None}
    if weights == "int8":
        return next((type for type in ("int16", "int8") if type in activations), "dynamic")
    return {"float32": FLOAT, "float16": "fp16"}.get(weights, weights)


def describe(model: Model, size_bytes: int) -> Description:
    operators = [operator for graph in model.graphs for operator in graph.operators]
    layers = tuple(
        LayerRow(
            operator.name,
            operator.label,
            sum(tensor.stored_bytes for tensor in operator.operands),
            operator.outputs[0].shape if operator.outputs else (),
            operator.outputs[0].type if operator.outputs else None,
            has_known_shape(operator) or bool(stored_weights(operator)),
        )
        for operator in operators
    )
    return Description(
        format="tflite",
        bytes=size_bytes,
        precision=stored_precision(model),
        subgraphs=len(model.graphs),
        signatures=tuple(signature.key for signature in model.signatures),
        inputs=_port_rows(model.main.inputs, model.input_ports()),
        outputs=_port_rows(model.main.outputs, model.output_ports()),
        operators=dict(Counter(operator.label for operator in operators).most_common()),
        stays_float=tuple(sorted({op.label for op in operators if op.kind not in (*ROWS, *CONVERSIONS)})),
        tensors=dict(Counter(t.type for graph in model.graphs for t in graph.tensors).most_common()),
        constant_bytes=dict(_constant_bytes(model).most_common()),
        metadata=tuple(name for name, _ in model.metadata),
        packed_files=tuple(member.filename for member, _ in model.packed_files),
        layers=layers,
    )


def _port_rows(tensors: tuple[Tensor, ...], ports: tuple[Port, ...]) -> tuple[PortRow, ...]:
    return tuple(replace(port_row(port), type=t.type) for t, port in zip(tensors, ports, strict=True))
