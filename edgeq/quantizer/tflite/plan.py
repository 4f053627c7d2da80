"""What only TFLite adds to a plan: the forms that its kernels have, and rewrites that suit this CPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgeq.errors import EdgeqError
from edgeq.notes import Note
from edgeq.quantizer.backend import Candidate
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.methods.guards import first_layers
from edgeq.quantizer.network import Kind, Node
from edgeq.quantizer.plan import GraphPlanner
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.quantizer.tflite import traits
from edgeq.quantizer.tflite.float_graph import TFLiteGraph
from edgeq.quantizer.tflite.graph.weights import is_pointwise, weighted
from edgeq.quantizer.tflite.lowering.selftest import POINTWISE, SelfTest
from edgeq.quantizer.tflite.lowering.support import supported
from edgeq.quantizer.tflite.notes import notes_on
from edgeq.spec import Spec


class TFLitePlanner(GraphPlanner):
    def __init__(self, backend: GraphBackend, spec: Spec, rules: RecipeFile) -> None:
        super().__init__(backend, spec, rules)
        assert isinstance(backend.graph, TFLiteGraph)
        self.graph = backend.graph
        self._selftest = SelfTest(self.request.cache_dir)
        self._operators = {operator.name: operator for operator in self.graph.whole.operators}
        self._pointwise = [operator.name for operator in weighted(self.graph.whole) if is_pointwise(operator)]

    def nearest_form(self, name: str, layer: Layer) -> Layer:
        return supported(self._operators[name], layer, self._selftest)

    def notes(self, candidate: Candidate) -> list[Note]:
        own = notes_on(self.graph, candidate, self.default, self.spec.strict, bool(self.rules.rules))
        return [*own, *super().notes(candidate)]

    def first_recipe(self) -> Recipe:
        wanted = self.default.weights, self.default.activations
        layers = [self.settle(node.name, self.default) for node in self.network.weighted]
        is_missing = bool(layers) and all((layer.weights, layer.activations) != wanted for layer in layers)
        if is_missing and ("int4" in wanted or "int16" in wanted) and not self.rules.rules:
            raise EdgeqError(
                f"This runtime cannot run these layers as {self.precision}. Use int8, or upgrade the runtime."
            )
        return super().first_recipe()

    def for_this_cpu(self, recipe: Recipe) -> Recipe:
        if self.spec.strict:  # it is for an accelerator, whose speed the CPU says nothing about
            return recipe
        depthwise = [node for node in self.network.by_name.values() if node.kind is Kind.DEPTHWISE]
        if self.default.weights == "int4":
            why = "depthwise layers have few weights, and no fast 4-bit kernel"
            recipe = self.changed_nodes(recipe, ((node, why) for node in depthwise), weights="int8")
        for trait, nodes, why in self._faster_in_float(recipe, depthwise):
            reasons = ((node, why) for node in nodes)
            rewritten = self.changed_nodes(recipe, reasons, weights="int8", activations="float")
            if rewritten != recipe and self.backend.profile.is_faster(trait):
                recipe = self.tidied(rewritten)
        return recipe if "pointwise_as_dense" in self.settings else self._with_dense_layers(recipe)

    def _faster_in_float(
        self, recipe: Recipe, depthwise: list[Node]
    ) -> Iterator[tuple[str, list[Node], str]]:
        """Integer layers that may run faster in float, with the trait that tells."""
        if self.precision == "fp16":
            return
        if recipe.io in (None, "float32") and recipe.ranges != "source" and self.precision != "int16":
            for channels, trait in traits.FLOAT_FIRST_LAYERS.items():
                why = "first layers on so few channels run faster in float here"
                yield trait, first_layers(self.network, channels), why
        dynamic = [node for node in depthwise if recipe.plan[node.name].activations == "dynamic"]
        why = "XNNPACK runs a depthwise layer in float, but not in dynamic range"
        yield traits.FLOAT_DEPTHWISE, dynamic, why

    def _with_dense_layers(self, recipe: Recipe) -> Recipe:
        is_faster = self.backend.profile.is_faster
        # Arm's fastest 4-bit kernels take dense layers that scale their input at run time, by channel.
        dense = [name for name, node in self.network.by_name.items() if node.kind is Kind.DENSE]
        four_bit = [name for name in (*dense, *self._pointwise) if recipe.plan[name].weights == "int4"]
        why = "4-bit dense layers run faster here when they scale their input at run time"
        dynamic = self.changed(
            recipe, dict.fromkeys(four_bit, why), activations="dynamic", granularity="channel"
        )
        if dynamic != recipe and self._can_use_dense(dynamic) and is_faster(traits.DYNAMIC_4_BITS):
            return self.tidied(replace(dynamic, pointwise_as_dense=True))
        trait = traits.as_dense(f"{self.default.weights}/{self.default.activations}")
        return replace(recipe, pointwise_as_dense=self._can_use_dense(recipe) and is_faster(trait))

    def _can_use_dense(self, recipe: Recipe) -> bool:
        integer = {recipe.plan[name] for name in self._pointwise if recipe.plan[name].activations != "float"}
        return bool(integer) and all(self._selftest.runs(POINTWISE, layer) for layer in integer)
