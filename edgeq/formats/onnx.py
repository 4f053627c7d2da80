"""ONNX models in, through the onnx package."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import inliner

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.extras import require_extra
from edgeq.formats.port import Port

MAX_MODEL_BYTES = 2**31 - 1  # a protobuf's own limit
MAX_NODES = 200_000
OLDEST_RUNNABLE_OPSET = 7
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


def names_read(node: Any) -> list[str]:
    """Its inputs, and whatever the nodes of its branches or its body read."""
    inside = (each for graph in inner_graphs(node) for each in nested_nodes(graph))
    return [name for each in (node, *inside) for name in each.input]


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


def _fold_layouts(model: Any, graph: Any, constants: dict[str, onnx.TensorProto]) -> None:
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


def node_names(graph: Any) -> list[str]:
    """Unique, for recipes."""
    names: dict[str, None] = {}
    for position, node in enumerate(nested_nodes(graph)):
        names[node.name if node.name and node.name not in names else f"{node.op_type}#{position}"] = None
    return list(names)


def name_nodes(model: Any) -> Any:
    for node, name in zip(nested_nodes(model.graph), node_names(model.graph), strict=True):
        node.name = name
    return model


def gather_constants(model: Any) -> None:
    """Make every constant an initializer of the main graph."""
    _gather_constants(model.graph, model.graph, {tensor.name for tensor in model.graph.initializer})


def _first_words(error: Exception) -> str:
    return " ".join(str(error).split())[:160]


def _require_whole(model: Any) -> None:
    """ONNX Runtime runs files that the checker rejects, such as those that its own optimiser writes."""
    if len(model.graph.node) > MAX_NODES:
        raise ValueError(f"over the limit of {MAX_NODES:,} nodes")
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError:
        require_extra("onnx", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _inlined(model: Any) -> Any:
    """The inliner forgets a function's defaults for its attributes, so each call first states them."""
    defaults = {(function.domain, function.name): function.attribute_proto for function in model.functions}
    for node in (node for body in (model.graph, *model.functions) for node in nested_nodes(body)):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(x for x in defaults.get((node.domain, node.op_type), ()) if x.name not in given)
    return inliner.inline_local_functions(model, convert_version=True)


def at_opset(model: Any, version: int) -> Any:
    """The converter writes the sizes that it infers into the outputs, so those are put back."""
    converted = onnx.version_converter.convert_version(model, version)
    for output, declared in zip(converted.graph.output, model.graph.output, strict=True):
        output.CopyFrom(declared)
    return converted


def _at_oldest_opset(model: Any) -> Any:
    """In older ones a nearest-neighbour Resize that shrinks rounds up, which the converter loses."""
    model = at_opset(model, OLDEST_OPSET)
    gather_constants(model)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in nested_nodes(model.graph):
        scales = constants.get(node.input[2]) if node.op_type == "Resize" else None
        if scales and onnx.numpy_helper.to_array(scales).min() < 1:
            for attribute in node.attribute:
                if attribute.name == "nearest_mode":
                    attribute.s = b"ceil"
    return model


@dataclass(frozen=True)
class ReadModel:
    parsed: Any
    is_converted: bool  # from a file that the runtime runs as it is, and which alone is then the truth


def read_onnx(path: Path) -> ReadModel:
    """With functions inlined, and every constant an initializer of the main graph but not an input."""
    require_file(path, MAX_MODEL_BYTES)
    try:
        model = onnx.load(str(path), format="protobuf")  # refuses external data outside the model's folder
        _require_whole(model)
    except MemoryError:
        raise
    except Exception as error:  # protobuf's and the runtime's errors have no common base
        raise InputError(
            f"{path}: is cut short or damaged ({_first_words(error)}). Copy or export it again."
        ) from None
    is_converted = bool(model.functions) or OLDEST_RUNNABLE_OPSET <= opset_of(model) < OLDEST_OPSET
    try:
        if model.functions:
            model = _inlined(model)
        if opset_of(model) < OLDEST_OPSET:
            model = _at_oldest_opset(model)
    except (RuntimeError, onnx.checker.ValidationError, onnx.version_converter.ConvertError) as error:
        raise InputError(
            f"{path}: ONNX cannot bring it to one opset of {OLDEST_OPSET} or later ({_first_words(error)}). "
            "Export it with opset 13 or later."
        ) from None
    graph, model.ir_version = model.graph, max(model.ir_version, 4)
    gather_constants(model)
    _fold_layouts(model, graph, {tensor.name: tensor for tensor in graph.initializer})
    constants = {tensor.name for tensor in graph.initializer}
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name in constants:
            del graph.input[position]
    return ReadModel(model, is_converted)


def port_of(value: Any, path: Path | None) -> Port:
    tensor = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else object)
    if dtype.kind not in "fiub":
        raise InputError(
            f"{path}: port '{value.name}' is not numeric, so it cannot be verified. "
            "Export the model without sequences, maps or text at its ports."
        )
    return Port.with_open_sizes(value.name, [axis.dim_value for axis in tensor.shape.dim], dtype)
