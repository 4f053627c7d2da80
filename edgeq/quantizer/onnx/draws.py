"""Give a model that draws at random the same draws in every run, so that two models can be compared.

A seed is not enough: the runtime's generator keeps its state between calls, and every later draw shifts
when one length changes. Here a draw depends only on its node and its element's coordinates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeq.formats.onnx import inner_graphs, name_nodes, nested_nodes, opset_of

DRAWING = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
TABLE_SIZE = 16381  # a prime, so that any stride visits every draw
MOST_AXES = 16
CAST_LIKE_OPSET = 15

TypeOf = Callable[[str], int | None]


class _Steps:
    """The nodes that take the place of one."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Any] = []
        self._prefix = prefix

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}#draw{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def looked_up(self, table: Any, strides: Any, shape: str) -> str:
        """Each element of that shape takes the entry at its coordinates times the strides."""
        one, true = self.constant([1]), numpy_helper.from_array(np.array([True]))
        # Reshape takes a 0 for "as before", so an empty axis has one element until the end.
        is_empty = self.add("Cast", self.add("Equal", shape, self.constant(0)), to=onnx.TensorProto.INT64)
        filled = self.add("Add", shape, is_empty)
        axes = self.add("Concat", one, filled, axis=0)  # a scalar has no coordinates
        coordinates = self.add("NonZero", self.add("ConstantOfShape", axes, value=true))
        own_strides = self.add("Slice", self.constant(strides), self.constant([0]), self.add("Shape", axes))
        places = self.add("Mod", self.add("MatMul", own_strides, coordinates), self.constant(len(table)))
        drawn = self.add("Gather", self.constant(table, np.float32), places)
        return self.add("Expand", self.add("Reshape", drawn, filled), shape)


def _replacement(node: Any, seed: int, type_of: TypeOf) -> list[Any]:
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    random, steps = np.random.RandomState(seed), _Steps(node.output[0])
    if "Normal" in node.op_type:
        table = random.normal(given.get("mean", 0), given.get("scale", 1), TABLE_SIZE)
    else:
        table = random.uniform(given.get("low", 0), given.get("high", 1), TABLE_SIZE)
    shape = steps.add("Shape", node.input[0]) if node.input else steps.constant(given["shape"])
    drawn = steps.looked_up(table, random.randint(1, TABLE_SIZE, MOST_AXES), shape)
    if node.op_type == "Bernoulli":
        drawn = steps.add("Less", drawn, steps.add("Cast", node.input[0], to=onnx.TensorProto.FLOAT))
    if dtype := given.get("dtype") or (type_of(node.input[0]) if node.input else onnx.TensorProto.FLOAT):
        steps.add("Cast", drawn, to=dtype)
    else:
        steps.add("CastLike", drawn, node.input[0])
    steps.nodes[-1].output[0] = node.output[0]
    return steps.nodes


def _replace_in(graph: Any, seeds: Mapping[str, int], type_of: TypeOf) -> None:
    position = 0
    while position < len(graph.node):
        node = graph.node[position]
        for inner in inner_graphs(node):
            _replace_in(inner, seeds, type_of)
        if node.op_type in DRAWING:
            steps = _replacement(node, seeds[node.name], type_of)
            del graph.node[position]
            for step in reversed(steps):
                graph.node.insert(position, step)
        position += 1


def with_fixed_draws(content: bytes) -> bytes:
    """`content` itself, if the model draws nothing. A node draws alike in any model that keeps its name."""
    if b"Random" not in content and b"Bernoulli" not in content:  # which spares parsing it
        return content
    model = name_nodes(onnx.load_from_string(content))
    names = sorted(node.name for node in nested_nodes(model.graph) if node.op_type in DRAWING)

    @cache
    def inferred_types() -> dict[str, int]:
        graph = onnx.shape_inference.infer_shapes(content).graph
        return {
            x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)
        }

    def type_of(name: str) -> int | None:
        """None where the runtime can be left to tell."""
        if opset_of(model) >= CAST_LIKE_OPSET:
            return None
        return inferred_types().get(name) or onnx.TensorProto.FLOAT

    _replace_in(model.graph, {name: seed for seed, name in enumerate(names)}, type_of)
    return bytes(model.SerializeToString()) if names else content
