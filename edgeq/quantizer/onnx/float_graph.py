"""An ONNX model's float graph: run a part of it, or write it as a recipe says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from edgeq.formats.onnx import nested_nodes
from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights
from edgeq.quantizer.float_graph import Arrays, Calibrated, FloatGraph, OpenPart, Part
from edgeq.quantizer.layer import LayerInfo
from edgeq.quantizer.network import Kind, Network, Node
from edgeq.quantizer.onnx.lower import Lowering, outlying_inputs, scheme_for
from edgeq.quantizer.onnx.model import OnnxModel
from edgeq.quantizer.onnx.network import Layout, NetworkReader
from edgeq.quantizer.onnx.sites import Site, joins_of, node_names, sites_of
from edgeq.quantizer.onnx.writer import GraphWriter
from edgeq.runtime.isolate import isolated
from edgeq.runtime.onnx import OnnxSession


class WatchedSession(OnnxSession):
    def invoke(self, inputs: Sequence[NDArray[Any]]) -> None:
        self._last: Arrays = []  # two samples' outputs are never held at once
        self._last = self.run(inputs)

    def peek(self, position: int) -> NDArray[Any]:
        return self._last[position]


def _layout(model: OnnxModel, sites: Sequence[Site], example: Arrays) -> Layout:
    """Found by running it, as shape inference gives up on many real models."""
    inputs = dict(zip((port.name for port in model.inputs), example, strict=True))
    made = [name for site in sites for name in site.outputs]

    def described() -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
        writer = GraphWriter(model.parsed, {})
        writer.nodes.extend(model.parsed.graph.node)
        found = inputs | dict(zip(made, OnnxSession(writer.part(inputs, made)).run(example), strict=True))
        return {name: (x.dtype, x.shape) for name, x in found.items() if isinstance(x, np.ndarray)}

    return Layout.of(sites, isolated(described))


@dataclass(frozen=True, eq=False)
class OnnxGraph(FloatGraph):
    model: OnnxModel
    sites: Sequence[Site]
    inner: Sequence[Site]
    layout: Layout
    biases: Mapping[str, Floats]  # by the constant's name
    changed_weights: Mapping[str, Floats]
    _exact_inputs: dict[str, NDArray[np.intp]] = field(default_factory=dict, init=False)

    scheme_for = staticmethod(scheme_for)

    @classmethod
    def of(cls, model: OnnxModel, example: Arrays) -> OnnxGraph:
        graph = model.parsed.graph
        for node, name in zip(nested_nodes(graph), node_names(graph), strict=True):
            node.name = name
        sites, inner = sites_of(graph)
        wanted = {site.bias for site in sites}
        biases = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in wanted}
        return cls(model, sites, inner, _layout(model, sites, example), biases, {})

    @cached_property
    def by_name(self) -> dict[str, Site]:
        return {site.node.name: site for site in (*self.sites, *self.inner)}

    @cached_property
    def network(self) -> Network:
        return NetworkReader(self.model.parsed.graph, self.sites, self.layout, self.biases).network(
            self.inner
        )

    @cached_property
    def layers(self) -> dict[str, LayerInfo]:
        joins, layers = joins_of(self.sites), {}
        for name, site in self.by_name.items():
            if site.weights:
                channels = len(next(iter(site.weights.values())))
                layers[name] = LayerInfo(site.kind, site.size, channels, site.size)
            elif site in joins:
                layers[name] = LayerInfo(site.kind, follows_inputs=True)
        return layers

    def with_weights(self, changed: Mapping[str, Weights]) -> OnnxGraph:
        sites, biases, stored = [], dict(self.biases), dict(self.changed_weights)
        for site in self.sites:
            if weights := changed.get(site.node.name):
                site = site.with_matrix(weights.matrix)
                stored[site.node.input[1]] = site.weights[1]
                if site.bias and weights.bias is not None:
                    biases[site.bias] = weights.bias
            sites.append(site)
        return replace(self, sites=sites, biases=biases, changed_weights=stored)

    def exact_inputs(self, name: str) -> NDArray[np.intp]:
        if name not in self._exact_inputs:
            self._exact_inputs[name] = outlying_inputs(self.by_name[name].matrix())
        return self._exact_inputs[name]

    def weights_to_round(self, node: Node) -> Weights:
        assert node.weights
        if node.kind is not Kind.DENSE or not len(exact := self.exact_inputs(node.name)):
            return node.weights
        rest = node.weights.matrix.copy()
        rest[:, exact] = 0
        return replace(node.weights, matrix=rest)

    def channels_last(self, tensor: str, values: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(values, 1, -1) if tensor in self.layout.channels_first else values

    def as_model(self) -> OnnxModel:
        return self.model

    def _writer(self, calibrated: Calibrated | None, part: Part) -> GraphWriter:
        constants, sites = {**self.biases, **self.changed_weights}, self.sites[part.start : part.end]
        if calibrated is None:
            writer = GraphWriter(self.model.parsed, constants)
            writer.nodes.extend(node for site in sites for node in (site.node, *site.followers))
            return writer
        for name, rounded in calibrated.rounded.items():
            if (bias := self.by_name[name].bias) and rounded.bias is not None:
                constants[bias] = rounded.bias.astype(np.float32)
        writer = GraphWriter(self.model.parsed, constants)
        Lowering(writer, calibrated, self.by_name, self.exact_inputs).write(sites, part.inputs)
        return writer

    def parts(self, calibrated: Calibrated | None = None) -> OpenPart:
        def open_part(part: Part, example: Arrays, threads: int) -> WatchedSession:
            inputs = dict(zip(part.inputs, example, strict=True))
            return WatchedSession(self._writer(calibrated, part).part(inputs, part.outputs), threads)

        return open_part

    def written(self, calibrated: Calibrated) -> OnnxModel:
        network = self.network
        whole = Part(0, len(self.sites), network.inputs, network.outputs)
        return OnnxModel(self._writer(calibrated, whole).whole())
