"""A TFLite model's float graphs: run a part of them, or write them as a recipe says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.formats.tflite.writer import serialise
from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights
from edgeq.quantizer.float_graph import Arrays, Calibrated, FloatGraph, OpenPart, Part
from edgeq.quantizer.layer import Layer, LayerInfo
from edgeq.quantizer.network import Network
from edgeq.quantizer.optional import OptionalPasses
from edgeq.quantizer.tflite.graph.operators import ROWS, row_of, stored_weights
from edgeq.quantizer.tflite.graph.restore import restore_float
from edgeq.quantizer.tflite.graph.rewrites import REWRITES
from edgeq.quantizer.tflite.graph.subgraphs import Signatures
from edgeq.quantizer.tflite.graph.weights import has_weights, is_table_lookup, weights_of, with_constants
from edgeq.quantizer.tflite.lowering.folding import with_pixels_folded
from edgeq.quantizer.tflite.lowering.grids import Form, assign_grids, form_for
from edgeq.quantizer.tflite.lowering.lower import Lowering, lower
from edgeq.quantizer.tflite.lowering.ports import with_ports
from edgeq.quantizer.tflite.lowering.storage import with_source_storage
from edgeq.quantizer.tflite.lowering.unit_scales import with_unit_scales
from edgeq.quantizer.tflite.model import TFLiteModel
from edgeq.quantizer.tflite.network import network_of
from edgeq.runtime.interpreter import Session


def _layer_info(operator: Operator) -> LayerInfo:
    constants = sum(tensor.size for tensor in operator.operands if tensor.data is not None)
    weights = [weights_of(operator)] if has_weights(operator) else list(stored_weights(operator).values())
    if weights:
        channels = weights[0].shape[ROWS[operator.kind].axis]
        return LayerInfo(operator.label, sum(tensor.size for tensor in weights), channels, constants)
    if is_table_lookup(operator):
        return LayerInfo(operator.label, operator.operands[0].size, 0, constants, is_table=True)
    return LayerInfo(operator.label, constants=constants, is_quantizable=row_of(operator) is not None)


@dataclass(frozen=True, eq=False)
class TFLiteGraph(FloatGraph):
    signatures: Signatures
    graph: Graph  # of all signatures, joined
    called: Mapping[int, Graph]  # by their index in the model
    source_grids: Mapping[Tensor, Tensor]
    stored_as: Mapping[Tensor, Tensor]
    is_float16: bool

    @classmethod
    def of(cls, model: TFLiteModel, passes: OptionalPasses) -> TFLiteGraph:
        signatures = model.signatures
        source_grids, stored_as = {}, {}

        def in_float(graph: Graph) -> Graph:
            restored = restore_float(graph)
            source_grids.update(restored.source_grids)
            stored_as.update(restored.stored_as)
            graph = restored.graph
            for rewrite in REWRITES:
                with passes.trying(rewrite.__name__):
                    graph = rewrite(graph)
            return graph

        graph = in_float(signatures.joined)
        called = {index: in_float(model.parsed.graphs[index]) for index in signatures.called}
        return cls(signatures, graph, called, source_grids, stored_as, model.precision == "fp16")

    @cached_property
    def whole(self) -> Graph:
        """With the called graphs' operators too. It is only to plan on, and cannot run."""
        inner = (operator for graph in self.called.values() for operator in graph.operators)
        return self.graph.with_operators((*self.graph.operators, *inner))

    @cached_property
    def network(self) -> Network:
        has_state = any(graph.has_state for graph in (self.graph, *self.signatures.model.graphs))
        return network_of(self.graph, self.whole, has_state, self.source_grids)

    @cached_property
    def layers(self) -> dict[str, LayerInfo]:
        return {operator.name: _layer_info(operator) for operator in self.whole.operators}

    def with_weights(self, changed: Mapping[str, Weights], scaled: Mapping[Tensor, Floats]) -> TFLiteGraph:
        def updated(operator: Operator) -> Operator:
            weights = changed.get(operator.name)
            return with_constants(operator, weights.matrix, weights.bias) if weights else operator

        return replace(self, graph=self.graph.with_operators(map(updated, self.graph.operators)))

    def release_memory(self) -> None:
        self.signatures.model.release_pages()

    def as_model(self) -> TFLiteModel:
        return TFLiteModel(self.signatures.separated(self.graph, {}))

    def _lowering(self, calibrated: Calibrated) -> Lowering:
        recipe = calibrated.recipe
        wirings = assign_grids(self.graph, recipe.plan, calibrated.range_of, calibrated.is_saturated)
        return Lowering(
            recipe.plan, wirings, calibrated.rounded, recipe.pointwise_as_dense, calibrated.is_trial
        )

    def parts(self, calibrated: Calibrated | None = None) -> OpenPart:
        lowering = self._lowering(calibrated) if calibrated else None

        def open_part(part: Part, example: Arrays, threads: int) -> Session:
            graph = Graph(self.graph.operators[part.start : part.end], part.inputs, part.outputs)
            model = self.signatures.model.scratch(lower(graph, lowering) if lowering else graph)
            # Where a size is free, the file's own shapes need not even fit together.
            return Session(serialise(model), threads, shapes=[values.shape for values in example])

        return open_part

    def written(self, calibrated: Calibrated) -> TFLiteModel:
        lowering, recipe = self._lowering(calibrated), calibrated.recipe

        def lowered(graph: Graph) -> Graph:
            graph = with_pixels_folded(with_unit_scales(lower(graph, lowering)), recipe.fold)
            return with_source_storage(graph, self.stored_as, self.is_float16)

        graph = self._with_ports(recipe.io, calibrated, lowering) if recipe.io else self.graph
        called = {index: lowered(each) for index, each in self.called.items()}
        return TFLiteModel(self.signatures.separated(lowered(graph), called))

    def _with_ports(self, type: str, calibrated: Calibrated, lowering: Lowering) -> Graph:
        forms: dict[Tensor | None, Form] = {}
        for operator in self.graph.operators:
            if (wiring := lowering.wirings.get(operator.name)) and wiring.output.type == "int8":
                forms |= {operator.input(n): form for n, form in wiring.inputs.items()}
                forms |= dict.fromkeys(operator.outputs, wiring.output)

        def form_of(tensor: Tensor) -> Form | None:
            if tensor in forms or tensor not in self.network.observed:
                return forms.get(tensor)
            return form_for(calibrated.range_of(tensor, Layer(activations="int8")), "int8")

        return with_ports(self.graph, type, form_of)
