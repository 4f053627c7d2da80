"""ONNX models in, through the onnx package."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.port import Port

MAX_MODEL_BYTES = 2**31 - 1  # a protobuf's own limit
MAX_NODES = 200_000
OLDEST_OPSET = 11  # the first with DynamicQuantizeLinear
LAYOUT_OPERATORS = ("Slice", "Concat", "Unsqueeze", "Squeeze", "Transpose", "Reshape")


def opset_of(model: Any) -> int:
    return int(
        max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    )


def inner_graphs(node: Any) -> list[Any]:
    """The branches of an If, or the body of a Loop or a Scan."""
    graphs = (graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs))
    return [graph for graph in graphs if graph.output]


def nested_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for inner in inner_graphs(node):
            yield from nested_nodes(inner)


def rename(graph: Any, names: Mapping[str, str]) -> None:
    for node in nested_nodes(graph):
        for operands in (node.input, node.output):
            operands[:] = [names.get(name, name) for name in operands]


def _gather_constants(main: Any, graph: Any, taken: set[str]) -> None:
    """An inner graph sees the main one's constants. Two branches may use one name, so theirs get new ones."""
    is_inner, found = graph is not main, []
    ports = {port.name for port in (*graph.input, *graph.output)} if is_inner else set()
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        is_constant = node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]
        if is_constant and node.output[0] not in ports:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[position]
    for position in reversed(range(len(graph.initializer)) if is_inner else range(0)):
        if graph.initializer[position].name not in ports:
            found.append(graph.initializer.pop(position))
    names = {tensor.name: f"{tensor.name}#{len(taken) + n}" for n, tensor in enumerate(found)}
    taken.update(names.values())
    rename(graph, names)
    for tensor in found:
        tensor.name = names[tensor.name]
    main.initializer.extend(found)
    for node in graph.node:
        for inner in inner_graphs(node):
            _gather_constants(main, inner, taken)


def _fold_layouts(model: Any, graph: Any, constants: dict[str, Any]) -> None:
    """PyTorch exports an LSTM's weights as slices to be joined in another order, which hides them."""
    ports, kept = {port.name for port in graph.output}, []
    for node in graph.node:
        operands = [constants.get(name) for name in node.input if name]
        is_foldable = node.op_type in LAYOUT_OPERATORS and node.output[0] not in ports and all(operands)
        if (
            is_foldable
            and (first := constants[node.input[0]]).data_type == onnx.TensorProto.FLOAT
            and first.dims[1:]
        ):
            name = f"{node.output[0]}#{len(constants)}"
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(_evaluated(model, node, constants), name)
            )
            constants[name] = model.graph.initializer[-1]
            rename(graph, {node.output[0]: name})
        else:
            kept.append(node)
            for inner in inner_graphs(node):
                _fold_layouts(model, inner, constants)
    if len(kept) < len(graph.node):
        del graph.node[:]
        graph.node.extend(kept)


def _evaluated(model: Any, node: Any, constants: Mapping[str, Any]) -> Any:
    from onnx.reference import ReferenceEvaluator

    operands = {name: onnx.numpy_helper.to_array(constants[name]) for name in node.input if name}
    ports = ([onnx.ValueInfoProto(name=name) for name in names] for names in (operands, node.output))
    alone = onnx.helper.make_graph([node], "folded", *ports)
    return ReferenceEvaluator(alone, opsets={"": opset_of(model)}).run(None, operands)[0]


def read_onnx(path: Path) -> Any:
    """With every constant as an initializer of the main graph, and no initializer among the inputs."""
    require_file(path, MAX_MODEL_BYTES)
    try:
        model = onnx.load(str(path), format="protobuf")  # refuses external data outside the model's folder
        if len(model.graph.node) > MAX_NODES:
            raise ValueError(f"over the limit of {MAX_NODES:,} nodes")
        onnx.checker.check_model(model)
        if opset_of(model) < OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except MemoryError:
        raise
    except Exception as error:  # protobuf's and the checker's errors have no common base
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{path}: is cut short or damaged ({cause}). Copy or export it again.") from None
    graph, model.ir_version = model.graph, max(model.ir_version, 4)
    _gather_constants(graph, graph, set())
    _fold_layouts(model, graph, {tensor.name: tensor for tensor in graph.initializer})
    constants = {tensor.name for tensor in graph.initializer}
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name in constants:
            del graph.input[position]
    return model


def port_of(value: Any, path: Path | None) -> Port:
    tensor = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else object)
    if dtype.kind not in "fiub":
        raise InputError(
            f"{path}: port '{value.name}' is not numeric, so it cannot be verified. Export it so."
        )
    return Port.with_open_sizes(value.name, [axis.dim_value for axis in tensor.shape.dim], dtype)
