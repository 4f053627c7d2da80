"""Bring a model, as its exporter left it, to one plain form with the same function and ports.

That is float32 inside, with constants worked out, and with a convolution holding its own padding, bias
and batch norm.
"""

from __future__ import annotations

import math
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edgeq.formats.onnx import (
    at_opset,
    gather_constants,
    inner_graphs,
    name_nodes,
    nested_nodes,
    opset_of,
    rename,
)
from edgeq.quantizer.onnx.writer import MICROSOFT
from edgeq.quantizer.optional import OptionalPasses
from edgeq.runtime.isolate import isolated
from edgeq.runtime.onnx import CPU_PROVIDER, refusing

PER_CHANNEL_OPSET = 13  # the first whose DequantizeLinear takes a scale for each channel
MOST_GROWTH = 1.25  # in constant values: working out a mask or a grid can make more than all the weights
# These would give a layer another name than recipes know it by, or leave it a constant that others read.
UNWANTED = [
    "MatMulAddFusion",
    "GemmSumFusion",
    "GemmTransposeFusion",
    "MatMul_BatchNormalization_Fusion",
    "ConstantSharing",
]
ACTIVATION_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _in_float32(model: Any) -> None:
    """Ports of float16 stay so, behind a cast."""
    graph, half = model.graph, TensorProto.FLOAT16
    nodes = list(nested_nodes(graph))
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == half:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
            )
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == half:
            attribute.i = TensorProto.FLOAT
    for inner in (inner for node in nodes for inner in inner_graphs(node)):
        for value in (*inner.input, *inner.output, *inner.value_info):
            if value.type.tensor_type.elem_type == half:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]
    inputs = [port.name for port in graph.input if port.type.tensor_type.elem_type == half]
    outputs = [port.name for port in graph.output if port.type.tensor_type.elem_type == half]
    rename(graph, {name: f"{name}#float" for name in (*inputs, *outputs)})
    for name in inputs:
        graph.node.insert(0, helper.make_node("Cast", [name], [f"{name}#float"], to=TensorProto.FLOAT))
    graph.node.extend(helper.make_node("Cast", [f"{name}#float"], [name], to=half) for name in outputs)


def _unfused(node: Any) -> Iterator[Any]:
    """ONNX Runtime's FusedConv, FusedGemm and FusedMatMul as standard operators, which it fuses again."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    is_plain_product = not any(given.get(name) for name in ("transA", "transBatchA", "transBatchB", "transB"))
    if node.domain != MICROSOFT or node.op_type not in ("FusedConv", "FusedGemm", "FusedMatMul"):
        yield node
    elif node.op_type == "FusedMatMul" and is_plain_product:
        factor, scaled = f"{node.output[0]}#alpha", f"{node.output[0]}#scaled"
        yield helper.make_node(
            "Constant", [], [factor], value=numpy_helper.from_array(np.float32(given.get("alpha", 1)))
        )
        yield helper.make_node("Mul", [node.input[1], factor], [scaled])
        yield helper.make_node("MatMul", [node.input[0], scaled], node.output, node.name)
    elif node.op_type == "FusedMatMul":
        yield node
    else:
        yield from _layer_and_activation(node, given)


def _layer_and_activation(node: Any, given: dict[str, Any]) -> Iterator[Any]:
    kind = given.get("activation", b"Identity").decode()
    sums = f"{node.output[0]}#sums"
    own = {name: value for name, value in given.items() if not name.startswith("activation")}
    yield helper.make_node(node.op_type.removeprefix("Fused"), node.input[:3], [sums], node.name, **own)
    if any(node.input[3:]):
        yield helper.make_node("Add", [sums, node.input[3]], [f"{sums}#added"])
        sums += "#added"
    values = given.get("activation_params") or [given.get(f"activation_{name}") for name in ("alpha", "beta")]
    bounds = [f"{sums}#{end}" for end in ("low", "high") if kind == "Clip"]
    for name, value in zip(bounds, values, strict=False):
        yield helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.float32(value)))
    parameters = dict(zip(ACTIVATION_PARAMETERS.get(kind, ()), values, strict=False))
    yield helper.make_node(kind, [sums, *bounds], node.output, **parameters)


def _optimised(content: bytes, without: list[str]) -> bytes:
    """At its basic level the runtime writes only standard operators, whatever the CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryFile() as file, refusing():  # with no name, so that a kill leaves nothing
        options.optimized_model_filepath = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        onnxruntime.InferenceSession(content, options, [CPU_PROVIDER], disabled_optimizers=without)
        return file.read()


def _constant_values(model: Any) -> int:
    return sum(math.prod(tensor.dims) for tensor in model.graph.initializer)


def _simplify(model: Any) -> None:
    content = model.SerializeToString()
    for without in (UNWANTED, [*UNWANTED, "ConstantFolding"]):
        simpler = onnx.load_from_string(isolated(partial(_optimised, content, without)))
        gather_constants(simpler)
        if _constant_values(simpler) <= MOST_GROWTH * _constant_values(model):
            break
    for part in ("node", "initializer", "value_info"):
        del getattr(model.graph, part)[:]
    model.graph.node.extend(simpler.graph.node)
    model.graph.initializer.extend(simpler.graph.initializer)


def _with_own_biases(model: Any) -> None:
    """Exporters store equal constants once, but a layer's bias is rescaled and corrected for it alone."""
    vectors = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 1}
    readings = Counter(name for node in nested_nodes(model.graph) for name in node.input)
    for node in model.graph.node:
        bias = node.input[2] if node.op_type in ("Conv", "Gemm") and node.input[2:] else ""
        if bias in vectors and readings[bias] > 1:
            node.input[2] = f"{node.output[0]}#bias"
            model.graph.initializer.append(vectors[bias])
            model.graph.initializer[-1].name = node.input[2]


def plain_form(content: bytes, passes: OptionalPasses) -> Any:
    """Every node has a name of its own, and a layer keeps the one that `inspect` shows."""
    model = name_nodes(onnx.load_from_string(content))
    _in_float32(model)
    nodes = [each for node in model.graph.node for each in _unfused(node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if opset_of(model) < PER_CHANNEL_OPSET and any(node.op_type == "Conv" for node in nodes):
        # Where it fails, the runtime refuses some of the convolutions, and mending leaves those float.
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = at_opset(model, PER_CHANNEL_OPSET)
    gather_constants(model)
    # The runtime would spell a Bernoulli out in other nodes, which could not be given the source's draws.
    if all(node.op_type != "Bernoulli" for node in nested_nodes(model.graph)):
        with passes.trying("simplify"):
            _simplify(model)
    _with_own_biases(model)
    # A copy, since protobuf frees nothing of a message until all of it goes.
    return onnx.load_from_string(name_nodes(model).SerializeToString())
