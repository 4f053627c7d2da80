"""An ONNX model's float graph: run a part of it, or write it as a recipe says."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from edgeq.kernels.linear import Floats
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.weights import Weights
from edgeq.quantizer.float_graph import Arrays, Calibrated, FloatGraph, OpenPart, Part
from edgeq.quantizer.layer import Layer, LayerInfo
from edgeq.quantizer.network import Kind, Network, Node
from edgeq.quantizer.onnx.lower import LayerWriter, scaled_input
from edgeq.quantizer.onnx.model import OnnxModel
from edgeq.quantizer.onnx.network import ActivationLayout, NetworkReader
from edgeq.quantizer.onnx.plain import plain_form
from edgeq.quantizer.onnx.sites import FEWEST_VALUES, Site, joins_of, sites_of
from edgeq.quantizer.onnx.support import has_signed_weights, outlying_inputs, scheme_for
from edgeq.quantizer.onnx.writer import FLOAT, GraphWriter
from edgeq.quantizer.optional import OptionalPasses
from edgeq.quantizer.recipe import Recipe
from edgeq.runtime.isolate import isolated
from edgeq.runtime.onnx import OnnxSession


class WatchedSession(OnnxSession):
    def invoke(self, inputs: Sequence[NDArray[Any]]) -> None:
        self._last: Arrays = []  # two samples' outputs are never held at once
        self._last = self.run(inputs)

    def peek(self, position: int) -> NDArray[Any]:
        return self._last[position]


def _is_large_matrix(dims: Sequence[int]) -> bool:
    return math.prod(dims) >= max(FEWEST_VALUES, 2 * max(dims, default=0))


def _layout(model: Any, sites: Sequence[Site], example: Arrays) -> ActivationLayout:
    """Found by running it, as shape inference gives up on many real models."""
    inputs = dict(zip((port.name for port in model.graph.input), example, strict=True))
    made = [name for site in sites for name in site.outputs]

    def described() -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
        writer = GraphWriter(model, {})
        writer.nodes.extend(model.graph.node)
        found = inputs | dict(zip(made, OnnxSession(writer.part(inputs, made)).run(example), strict=True))
        return {name: (x.dtype, x.shape) for name, x in found.items() if isinstance(x, np.ndarray)}

    return ActivationLayout.of(sites, isolated(described))


@dataclass(frozen=True, eq=False)
class OnnxGraph(FloatGraph):
    model: OnnxModel
    plain: Any  # the same, parsed and in its plain form
    source_sites: Sequence[Site]
    sites: Sequence[Site]  # with the changed weights
    inner: Sequence[Site]
    layout: ActivationLayout
    biases: Mapping[str, Floats]  # by the constant's name
    changed_weights: Mapping[str, Floats] = field(default_factory=dict)
    input_factors: Mapping[str, Floats] = field(default_factory=dict)  # by which dense layers scale an input
    _exact_inputs: dict[str, NDArray[np.intp]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: OnnxModel, example: Arrays, passes: OptionalPasses) -> OnnxGraph:
        plain = plain_form(model.content(), passes)
        graph = plain.graph
        sites, inner = sites_of(graph)
        wanted = {site.bias for site in sites}
        biases = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in wanted}
        return cls(model, plain, sites, sites, inner, _layout(plain, sites, example), biases)

    @cached_property
    def by_name(self) -> dict[str, Site]:
        return {site.node.name: site for site in (*self.sites, *self.inner)}

    @cached_property
    def network(self) -> Network:
        return NetworkReader(self.plain.graph, self.sites, self.layout, self.biases).network(self.inner)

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

    def unknown_layers(self) -> Counter[str]:
        """The operators that read a large float matrix, and that edgeq cannot quantize."""
        large = {
            t.name for t in self.plain.graph.initializer if t.data_type == FLOAT and _is_large_matrix(t.dims)
        }
        return Counter(site.kind for site in self.sites if not site.weights and large & {*site.node.input})

    def with_weights(self, changed: Mapping[str, Weights], scaled: Mapping[str, Floats]) -> OnnxGraph:
        sites, biases, stored = [], dict(self.biases), dict(self.changed_weights)
        for site in self.sites:
            if weights := changed.get(site.node.name):
                site = site.with_matrix(weights.matrix)
                stored[site.node.input[1]] = site.weights[1]
                if site.bias and weights.bias is not None:
                    biases[site.bias] = weights.bias
            sites.append(site)
        return replace(self, sites=sites, biases=biases, changed_weights=stored, input_factors=scaled)

    def scheme_for(self, recipe: Recipe, name: str, layer: Layer) -> Scheme:
        scheme, activations = scheme_for(layer), layer.activations
        is_integer = activations == "int8" or (activations == "dynamic" and self._is_product(name))
        is_depthwise = self.network.by_name[name].kind is Kind.DEPTHWISE  # its kernels widen each product
        may_saturate = is_integer and has_signed_weights(recipe, self.by_name[name]) and not is_depthwise
        return (
            replace(scheme, bits=7) if recipe.reduce_range and may_saturate and scheme.bits == 8 else scheme
        )

    def _is_product(self, name: str) -> bool:
        """A dense layer, or a convolution that is one. Only those can scale their input at run time."""
        site = self.by_name[name]
        if site.kind != "Conv":
            return True
        is_plain = site.attribute("group", 1) == 1 and not any(site.attribute("pads", ()))
        is_pooled = self.network.pool_before(self.network.by_name[name]) is not None
        return is_plain and is_pooled and set(site.weights[1].shape[2:]) == {1}

    def exact_inputs(self, name: str) -> NDArray[np.intp]:
        """By the source's weights, since scaling an input makes some weights large on purpose."""
        if name not in self._exact_inputs:
            site = next(site for site in (*self.source_sites, *self.inner) if site.node.name == name)
            may_split = site.kind in ("MatMul", "Gemm") and not site.is_tied
            self._exact_inputs[name] = outlying_inputs(site.matrix()) if may_split else np.zeros(0, np.intp)
        return self._exact_inputs[name]

    def weights_to_round(self, node: Node) -> Weights:
        assert node.weights
        if not len(exact := self.exact_inputs(node.name)):
            return node.weights
        rest = node.weights.matrix.copy()
        rest[:, exact] = 0
        return replace(node.weights, matrix=rest)

    def as_read(self, tensor: str, values: NDArray[Any]) -> NDArray[Any]:
        if tensor in self.input_factors:
            return np.asarray(values * self.input_factors[tensor])
        return np.moveaxis(values, 1, -1) if tensor in self.layout.channels_first else values

    def as_model(self) -> OnnxModel:
        return self.model

    def _writer(self, calibrated: Calibrated | None, part: Part) -> GraphWriter:
        constants, sites = {**self.biases, **self.changed_weights}, self.sites[part.start : part.end]
        if calibrated is None:
            writer = GraphWriter(self.plain, constants)
            for site in sites:
                writer.copy(site.node, scaled_input(writer, site, self.input_factors))
                writer.nodes.extend(site.followers)
            return writer
        for name, rounded in calibrated.rounded.items():
            if (bias := self.by_name[name].bias) and rounded.bias is not None:
                constants[bias] = rounded.bias.astype(np.float32)
        writer = GraphWriter(self.plain, constants)
        lowering = LayerWriter(
            writer, calibrated, self.by_name, self.exact_inputs, self._is_product, self.input_factors
        )
        lowering.write(sites, part.inputs)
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
