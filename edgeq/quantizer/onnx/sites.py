"""The nodes of an ONNX model that can be quantized, in its main graph and in branches and loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from edgeq.formats.onnx import nested_nodes
from edgeq.kernels.linear import Floats
from edgeq.quantizer.onnx.draft import FLOAT

FEWEST_VALUES = 256
# By input position. A new operator needs a row here, and one in lower.py's LOWERINGS.
WEIGHTS_AT = {
    "MatMul": (1,),
    "Gemm": (1,),
    "Conv": (1,),
    "ConvTranspose": (1,),
    "Gather": (0,),
    "LSTM": (1, 2),
    "GRU": (1, 2),
    "RNN": (1, 2),
}
# ONNX Runtime has integer kernels for these, so a value can stay an integer from one convolution to the next.
JOINS = ("Add", "Mul", "Concat", "Sigmoid", "LeakyRelu")
SAME_GRID = ("MaxPool",)


@dataclass(frozen=True, eq=False)
class Site:
    """A node with float weights."""

    node: Any
    weights: Mapping[int, Floats]  # by input position
    result: str  # its output, after a ReLU or clip that follows it
    bias: str | None = None  # a constant that is added to its output alone
    is_inner: bool = False  # in a branch or a loop, where its activations cannot be observed

    def attribute(self, name: str, default: Any) -> Any:
        return next((helper.get_attribute_value(a) for a in self.node.attribute if a.name == name), default)

    @property
    def size(self) -> int:
        return sum(values.size for values in self.weights.values())


@dataclass(frozen=True)
class Join:
    """A node with no weights that lies before a convolution."""

    kind: str
    inputs: tuple[str, ...]
    result: str


def node_names(graph: Any) -> list[str]:
    """Unique, for recipes."""
    names: dict[str, None] = {}
    for position, node in enumerate(nested_nodes(graph)):
        names[node.name if node.name and node.name not in names else f"{node.op_type}#{position}"] = None
    return list(names)


def _after_clipping(graph: Any) -> dict[str, str]:
    return {node.input[0]: node.output[0] for node in graph.node if node.op_type in ("Relu", "Clip")}


def _biases(graph: Any) -> dict[str, str]:
    """By the tensor that each is added to, or that it is a part of."""
    readers = Counter(name for node in nested_nodes(graph) for name in node.input)
    readers.update(port.name for port in graph.output)
    vectors = {t.name for t in graph.initializer if t.data_type == FLOAT and len(t.dims) == 1}
    found = {}
    for node in graph.node:
        for name in (name for name in node.input if name in vectors and readers[name] == 1):
            if node.op_type in ("Conv", "Gemm"):
                found[node.output[0]] = name
            elif node.op_type == "Add":
                found |= {x: name for x in node.input if x not in found and x != name and readers[x] == 1}
    return found


def sites_of(graph: Any) -> dict[str, Site]:
    floats = {t.name: t for t in graph.initializer if t.data_type == FLOAT and len(t.dims) > 1}
    clipped, biases = _after_clipping(graph), _biases(graph)
    outer = {name for node in graph.node for name in node.output}
    sites = {}
    for name, node in zip(node_names(graph), nested_nodes(graph), strict=True):
        if node.op_type in WEIGHTS_AT and not node.domain:
            positions = [n for n in WEIGHTS_AT[node.op_type] if node.input[n] in floats]
            weights = {n: numpy_helper.to_array(floats[node.input[n]]) for n in positions}
            output = next(filter(None, node.output))
            bias = biases.get(output) if node.op_type != "Conv" or node.input[2:] else None
            site = Site(node, weights, clipped.get(output, output), bias, output not in outer)
            if site.size >= FEWEST_VALUES and all(np.isfinite(w).all() for w in weights.values()):
                sites[name] = site
    return sites


def joins_of(graph: Any, sites: Mapping[str, Site]) -> list[Join]:
    """In graph order, those that read nothing but the results of convolutions and of each other."""
    convolutions = [site for site in sites.values() if site.node.op_type == "Conv" and not site.is_inner]
    wanted = {site.node.input[0] for site in convolutions}
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(node.input)
    clipped, made, joins = _after_clipping(graph), {site.result for site in convolutions}, []
    for node in graph.node:
        if node.op_type in (*JOINS, *SAME_GRID) and node.output[0] in wanted and made.issuperset(node.input):
            joins.append(Join(node.op_type, tuple(node.input), clipped.get(node.output[0], node.output[0])))
            made.add(joins[-1].result)
    return joins
