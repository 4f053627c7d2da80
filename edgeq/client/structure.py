"""What a TFLite file says that the interpreter does not: its signatures' graphs, and whether it has state."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
import tflite

from edgeq.client.entry_point import EntryPoint, Structure
from edgeq.formats.port import Port
from edgeq.runtime.interpreter import ModelRefused

# With these, the same input may get another answer at the next call.
STATEFUL_OPERATORS = {tflite.BuiltinOperator.ASSIGN_VARIABLE, tflite.BuiltinOperator.READ_VARIABLE}
_TYPE_NAMES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}


def is_tflite(model: bytes) -> bool:
    return model[4:8] == b"TFL3"


def read_structure(model: bytes) -> Structure:
    try:
        return _read(tflite.Model.GetRootAs(model))
    except (struct.error, ValueError, TypeError, LookupError, AttributeError):
        raise ModelRefused("its file is damaged or cut short") from None


def _read(root: Any) -> Structure:
    signatures, main = {}, None
    for signature in map(root.SignatureDefs, range(root.SignatureDefsLength())):
        entry = _entry_point(root, signature.SubgraphIndex(), signature)
        signatures[_text(signature.SignatureKey())] = entry
        main = main or (entry if entry.is_main else None)
    codes = map(root.OperatorCodes, range(root.OperatorCodesLength()))
    graphs = map(root.Subgraphs, range(root.SubgraphsLength()))
    has_state = any(code.BuiltinCode() in STATEFUL_OPERATORS for code in codes) or any(
        graph.Tensors(index).IsVariable() for graph in graphs for index in range(graph.TensorsLength())
    )
    return Structure(main or _entry_point(root, 0, None), signatures, has_state)


def _entry_point(root: Any, graph_index: int, signature: Any) -> EntryPoint:
    graph = root.Subgraphs(graph_index)
    input_names = map(signature.Inputs, range(signature.InputsLength())) if signature else ()
    output_names = map(signature.Outputs, range(signature.OutputsLength())) if signature else ()
    inputs = _ports(graph, [graph.Inputs(n) for n in range(graph.InputsLength())], list(input_names))
    outputs = _ports(graph, [graph.Outputs(n) for n in range(graph.OutputsLength())], list(output_names))
    return EntryPoint(inputs, outputs, is_main=graph_index == 0)


def _ports(graph: Any, indices: list[int], names: list[Any]) -> tuple[Port, ...]:
    ports = []
    for index in indices:
        tensor = graph.Tensors(index)
        grid = tensor.Quantization()
        has_one_scale = grid is not None and grid.ScaleLength() == 1 and grid.ZeroPointLength() == 1
        port = Port(
            _text(tensor.Name()),
            tuple(tensor.Shape(axis) for axis in range(tensor.ShapeLength())),
            np.dtype(getattr(np, _TYPE_NAMES.get(tensor.Type(), "").replace("bool", "bool_"), np.bytes_)),
            scale=grid.Scale(0) if has_one_scale else 0.0,
            zero_point=grid.ZeroPoint(0) if has_one_scale else 0,
            aliases=tuple(_text(each.Name()) for each in names if each.TensorIndex() == index),
            free_axes=tuple(n for n in range(tensor.ShapeSignatureLength()) if tensor.ShapeSignature(n) < 0),
        )
        ports.append(port)
    return tuple(ports)


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
