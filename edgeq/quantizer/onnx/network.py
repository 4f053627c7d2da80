"""An ONNX graph in the words of the methods."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import numpy_helper

from edgeq.formats.onnx import names_read, nested_nodes
from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights, WindowAxis
from edgeq.quantizer.network import Kind, Network, Node
from edgeq.quantizer.onnx.model import RESHAPES
from edgeq.quantizer.onnx.sites import ATTENTION, JOINS, SAME_GRID, Site
from edgeq.quantizer.onnx.writer import MICROSOFT

KINDS = {
    "MatMul": Kind.PRODUCT,
    "Softmax": Kind.SOFTMAX,
    **dict.fromkeys(("LayerNormalization", f"{MICROSOFT}.SkipLayerNormalization"), Kind.NORM),
    "Concat": Kind.JOIN,
    **dict.fromkeys(("GlobalAveragePool", "AveragePool", "ReduceMean"), Kind.MEAN),
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal", "Div"), Kind.STEEP),
    **dict.fromkeys(RESHAPES, Kind.RESHAPE),
    **dict.fromkeys(("Transpose", "Slice", "Split"), Kind.MOVE),
}
POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
CHANNELS_FIRST = ("Conv", "ConvTranspose", "BatchNormalization", *POOLS)
CHANNELWISE = ("Relu", "LeakyRelu", "Add", "Sub", "Resize", "ReduceMean", *POOLS, *RESHAPES)
SATURATES_AT = {"Sigmoid": 11.0, "Tanh": 5.5}
RECTIFIED = (-math.inf, 0)  # the lower bounds that scaling a channel leaves in place


@dataclass(frozen=True, eq=False)
class ActivationLayout:
    """The activations of a graph, as one sample showed them."""

    float_shapes: Mapping[str, tuple[int, ...]]
    numeric: frozenset[str]
    channels_first: frozenset[str]  # they have their channels on the second axis, and the others on the last

    @classmethod
    def of(
        cls, sites: Sequence[Site], arrays: Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]
    ) -> ActivationLayout:
        shapes = {name: shape for name, (dtype, shape) in arrays.items() if dtype == np.float32}
        first: set[str] = set()
        for site in sites:
            if site.kind in CHANNELS_FIRST:
                first.update((site.node.input[0], site.outputs[0]))
            elif site.kind not in ("MatMul", "Transpose"):
                fronts = [shapes[name][:2] for name in site.node.input if name in first and name in shapes]
                first.update(name for name in site.outputs if shapes.get(name, ())[:2] in fronts)
        numeric = frozenset(name for name, (dtype, _) in arrays.items() if dtype.kind in "fiub")
        return cls(shapes, numeric, frozenset(name for name in first if len(shapes.get(name, ())) > 2))

    def channel_axis(self, name: str) -> int:
        return 1 if name in self.channels_first else len(self.float_shapes[name]) - 1

    def with_channels_last(self, name: str) -> tuple[int, ...]:
        shape = self.float_shapes[name]
        return (shape[0], *shape[2:], shape[1]) if name in self.channels_first else shape


class NetworkReader:
    def __init__(
        self, graph: Any, sites: Sequence[Site], layout: ActivationLayout, biases: Mapping[str, Floats]
    ) -> None:
        self._graph, self._sites, self._layout, self._biases = graph, sites, layout, biases
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readings = Counter(name for node in nested_nodes(graph) for name in node.input)
        self._activations = {port.name for port in graph.input}
        self._activations.update(name for site in sites for name in site.outputs)
        self._has_roots = any(site.kind == "Sqrt" for site in sites)

    def network(self, inner: Sequence[Site]) -> Network:
        layout = self._layout
        nodes, called = tuple(map(self._node, self._sites)), tuple(map(self._node, inner))
        return Network(
            nodes,
            tuple(port.name for port in self._graph.input),
            tuple(port.name for port in self._graph.output),
            shapes={name: layout.with_channels_last(name) for name in layout.float_shapes},
            portable=layout.numeric,
            scalable=self._scalable(nodes, called),
            called=called,
        )

    def _scalable(self, nodes: Sequence[Node], called: Sequence[Node]) -> tuple[str, ...]:
        """The inputs that no other weighted layers read than dense ones with weights of their own."""
        found: dict[str, bool] = {}
        for node in (*nodes, *called):
            if node.weights and node.inputs:
                is_free = node.weights.channels > 0 and not (node.is_convolution or node.weights.is_shared)
                found[node.inputs[0]] = found.get(node.inputs[0], True) and is_free and node not in called
        return tuple(name for name, is_free in found.items() if is_free)

    def _node(self, site: Site) -> Node:
        inputs = tuple(name for name in names_read(site.node) if name in self._activations)
        weights = self._weights(site) if site.has_matrix else None
        kind, is_channelwise = self._kind(site, weights, inputs), self._is_channelwise(site)
        is_dense = kind is Kind.DENSE and site.outputs[0] not in self._layout.channels_first
        return Node(
            site.node.name,
            kind,
            inputs,
            tuple(site.outputs),
            weights,
            bounds=site.bounds,
            is_observed=kind is not Kind.OTHER
            or is_channelwise
            or site.kind in (*JOINS, *SAME_GRID, *SATURATES_AT),
            is_channelwise=is_channelwise,
            is_scalable=site.bounds[0] in RECTIFIED and (site.kind == "Conv" or is_dense),
            keeps_range=kind in (Kind.RESHAPE, Kind.MOVE, Kind.JOIN) or site.kind in SAME_GRID,
            saturates_at=SATURATES_AT.get(site.kind),
        )

    def _kind(self, site: Site, weights: Weights | None, inputs: tuple[str, ...]) -> Kind:
        if weights and site.kind == "Conv":
            return Kind.DEPTHWISE if weights.groups == weights.channels > 1 else Kind.CONVOLUTION
        if site.kind in (ATTENTION, f"{MICROSOFT}.MultiHeadAttention"):
            return Kind.ATTENTION
        if weights:
            return Kind.DENSE
        operands = site.node.input if site.kind in ("Div", "MatMul") else site.node.input[:1]
        if not inputs or not all(name in self._layout.float_shapes for name in (operands[-1], *site.outputs)):
            return Kind.OTHER
        last_axis = len(self._layout.float_shapes[operands[-1]]) - 1
        if site.kind == "ReduceMean" and self._has_roots and self._averaged_axes(site) == [last_axis]:
            return Kind.NORM  # spelt out, as before opset 17
        return KINDS.get(site.kind, Kind.OTHER)

    def _averaged_axes(self, site: Site) -> list[int]:
        """Empty where they are all, or are set at run time."""
        given = [
            numpy_helper.to_array(self._constants[n]) for n in site.node.input[1:] if n in self._constants
        ]
        rank = len(self._layout.float_shapes[site.node.input[0]])
        return [int(axis) % rank for axis in (given[0] if given else site.attribute("axes", []))]

    def _is_channelwise(self, site: Site) -> bool:
        layout, shapes = self._layout, self._layout.float_shapes
        tensors = [*site.node.input[: 2 if site.kind in ("Add", "Sub") else 1], *site.outputs]
        if site.kind not in CHANNELWISE or not all(shapes.get(name) for name in tensors):
            return False
        if (
            site.bounds[0] not in RECTIFIED
            or site.bounds[1] < math.inf
            or site.attribute("extrapolation_value", 0)
        ):
            return False
        axes = [layout.channel_axis(name) for name in tensors]
        from_channels = [shapes[name][axis:] for name, axis in zip(tensors, axes, strict=True)]
        if len({sizes[0] for sizes in from_channels}) > 1:
            return False
        if site.kind in RESHAPES:
            return len({math.prod(sizes) for sizes in from_channels}) == 1
        if site.kind == "ReduceMean":
            averaged = self._averaged_axes(site)
            dropped = 0 if site.attribute("keepdims", 1) else sum(axis < axes[0] for axis in averaged)
            return bool(averaged) and axes[0] not in averaged and axes[1] == axes[0] - dropped
        return len({len(sizes) for sizes in from_channels}) == 1

    def _weights(self, site: Site) -> Weights:
        stored, source = site.weights[1], site.node.input[0]
        bias = self._biases[site.bias] if site.bias else None
        has_foreign_bias = site.bias is None and any(site.node.input[2:3])
        is_shared = self._readings[site.node.input[1]] > 1 or has_foreign_bias or site.is_tied
        if site.kind == "Conv":
            groups = site.attribute("group", 1)
            return Weights(site.matrix(), bias, stored.shape[1] * groups, groups, _window(site), is_shared)
        matrix = site.matrix()
        if source in self._layout.channels_first:  # it sums along another axis than the channels
            return Weights(matrix, bias, window=None, is_shared=is_shared)
        return Weights(matrix, bias, matrix.shape[1], is_shared=is_shared)


def _window(site: Site) -> tuple[WindowAxis, ...] | None:
    sizes, automatic = site.weights[1].shape[2:], site.attribute("auto_pad", b"NOTSET")
    if automatic == b"SAME_LOWER":
        return None
    strides, dilations = (site.attribute(name, [1] * len(sizes)) for name in ("strides", "dilations"))
    pads = site.attribute("pads", [0] * 2 * len(sizes))
    paddings = [
        None if automatic == b"SAME_UPPER" else (pads[n], pads[len(sizes) + n]) for n in range(len(sizes))
    ]
    return tuple(map(WindowAxis, sizes, strides, dilations, paddings))
