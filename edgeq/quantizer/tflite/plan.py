"""The first recipe for a precision: its defaults, the guards, then the user's own rules."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from edgeq.card import NEEDS_SAMPLES
from edgeq.errors import EdgeqError, InputError
from edgeq.formats.tflite.graph import Operator
from edgeq.kernels.calibrators import Target, entropy_loss
from edgeq.quantizer.layer import ACTIVATION_BITS, Layer, Plan
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.quantizer.tflite import guards
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.graph.operators import row_of
from edgeq.quantizer.tflite.graph.weights import has_weights, is_pointwise, matrix_shape, weighted
from edgeq.quantizer.tflite.lowering.selftest import POINTWISE

FOUR_BIT = ("int4", "mixed4_8")
# At 8 bits compensation matters where a sum has few terms, and its cost grows with their square.
MOST_INPUTS_AT_8_BITS = {"fast": 0, "normal": 300, "best": 2500}


@dataclass(frozen=True)
class Planner:
    bench: ModelBuilder
    precision: str
    file: RecipeFile

    @property
    def default(self) -> Layer:
        """What a layer becomes when nothing says otherwise."""
        effort, has_samples = self.bench.request.effort, self.bench.has_samples
        if self.precision == "fp16":
            return Layer("float16")
        if self.precision == "dynamic":
            return Layer("int8", "dynamic", method="gptq" if effort == "best" and has_samples else "nearest")
        calibrator = self.bench.request.calibrator or ("minmax" if effort == "fast" else "auto")
        if self.precision in FOUR_BIT:
            method = {"fast": "mse", "normal": "gptq", "best": "learned"}[effort] if has_samples else "mse"
            return Layer(
                "int4", "int8" if has_samples else "dynamic", "auto", method=method, calibrator=calibrator
            )
        activations = "int16" if self.precision == "int16" else "int8"
        return Layer(
            "int8", activations, method="nearest" if effort == "fast" else "gptq", calibrator=calibrator
        )

    def is_locked(self, operator: Operator, setting: str) -> bool:
        return setting in self.file.layer_settings(operator.name, operator.label)

    def settle(self, operator: Operator, layer: Layer) -> Layer:
        """A layer after the user's rules, and within what its operator can do."""
        if has_weights(operator) and layer.weights == "int8" and layer.is_compensated:
            cheap = matrix_shape(operator)[1] <= MOST_INPUTS_AT_8_BITS[self.bench.request.effort]
            # Among 4-bit layers an 8-bit one still earns its time, by undoing their error.
            layer = replace(layer, method="gptq" if cheap or self.precision in FOUR_BIT else "nearest")
        settings = self.file.layer_settings(operator.name, operator.label)
        ruled = replace(layer, **settings)
        if (ruled.weights, ruled.activations) != (layer.weights, layer.activations) and "why" not in settings:
            ruled = replace(ruled, why="the recipe says so")
        return self.bench.supported(operator, ruled)

    def changed(self, recipe: Recipe, reasons: Iterable[tuple[Operator, str]], **changes: str) -> Recipe:
        layers: Plan = {}
        for operator, why in reasons:
            if operator.name in recipe.plan:
                before = recipe.plan[operator.name]
                after = self.settle(operator, replace(before, why=why, **changes))  # type: ignore[arg-type]
                layers[operator.name] = before if after == before else after
        return recipe.with_layers(layers)

    def first_recipe(self) -> Recipe:
        bench, request = self.bench, self.bench.request
        self._check_request()
        operators = [operator for operator in bench.graph.operators if row_of(operator)]
        recipe = Recipe(
            self.precision, request.effort, self._equalisation(), self._corrects_bias(), io=request.io
        )
        plan = {operator.name: self.settle(operator, self.default) for operator in operators}
        recipe = replace(recipe, plan=plan, **self.file.settings)
        recipe = replace(recipe, precision=self.precision, effort=request.effort, io=request.io or recipe.io)
        self._check_recipe(recipe)
        if self.default.is_static:
            recipe = self._guarded(recipe)
        if self.default.weights == "int4" and not request.strict:
            depthwise = (op for op in operators if op.kind == "DEPTHWISE_CONV_2D")
            why = "depthwise layers have few weights, and no fast 4-bit kernel"
            recipe = self.changed(recipe, ((operator, why) for operator in depthwise), weights="int8")
        return recipe

    def without_islands(self, recipe: Recipe) -> Recipe:
        if self.bench.request.strict or recipe.io in ("int8", "uint8"):
            return recipe
        graph = self.bench.graph
        static = {op for op in graph.operators if op.name in recipe.plan and recipe.plan[op.name].is_static}
        return self.changed(recipe, guards.islands(graph, static), activations="float")

    def can_use_dense(self, recipe: Recipe) -> bool:
        layers = {recipe.plan[op.name] for op in weighted(self.bench.graph) if is_pointwise(op)}
        integer = [layer for layer in layers if layer.activations != "float"]
        return bool(integer) and all(self.bench.selftest.runs(POINTWISE, layer) for layer in integer)

    def _equalisation(self) -> str:
        if self.precision == "fp16":
            return "none"
        if not self.bench.has_samples:
            return "weights" if self.precision in FOUR_BIT else "none"
        return "int4" if self.precision in FOUR_BIT and self.bench.request.effort == "best" else "int8"

    def _corrects_bias(self) -> bool:
        if self.precision in FOUR_BIT:
            return True
        return self.precision != "fp16" and self.bench.request.effort != "fast"

    def _guarded(self, recipe: Recipe) -> Recipe:
        bench, graph = self.bench, self.bench.graph
        if bench.request.calibrator is None:
            # The largest scores are the rare values that a calibrator would clip.
            recipe = self.changed(
                recipe,
                ((op, recipe.plan.get(op.name, Layer()).why) for op in guards.last_layers(graph)),
                calibrator="minmax",
            )
        if bench.request.strict:
            return recipe
        if recipe.io in (None, "float32"):
            recipe = self.changed(recipe, guards.tail(graph), activations="float")
            if self.default.activations == "int8":
                recipe = self.changed(recipe, guards.head(graph), activations="dynamic")
        recipe = self.changed(recipe, guards.unsafe(graph, bench.observed), activations="float")
        return self.without_islands(self.changed(recipe, self._sensitive(recipe), activations="float"))

    def _sensitive(self, recipe: Recipe) -> Iterable[tuple[Operator, str]]:
        for operator in self.bench.graph.operators:
            layer, output = recipe.plan.get(operator.name), operator.outputs[0] if operator.outputs else None
            if layer and output and layer.is_static and layer.calibrator == "entropy":
                target = Target(ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric")
                clip = self.bench.clip(recipe, output, layer)[1]
                loss = entropy_loss(self.bench.histogram(recipe, output), clip, target)
                if loss > recipe.sensitive_kl:
                    why = f"sensitive: its entropy loss of {loss:.2g} is over {recipe.sensitive_kl:g}"
                    yield from ((near, why) for near in (operator, *self.bench.graph.consumers[output]))

    def _check_request(self) -> None:
        if self.precision in NEEDS_SAMPLES and not self.bench.has_samples:
            raise InputError(
                f"{self.precision} needs samples to calibrate on. Pass --data, or use -p dynamic."
            )
        self.file.require_matches({operator.name: operator.label for operator in self.bench.graph.operators})

    def _check_recipe(self, recipe: Recipe) -> None:
        graph = self.bench.graph
        layers = [recipe.plan[operator.name] for operator in weighted(graph)]
        calibrates = recipe.io in ("int8", "uint8") or recipe.equalise.startswith("int")
        static = (op for op in graph.operators if op.name in recipe.plan and recipe.plan[op.name].is_static)
        if not self.bench.has_samples and (calibrates or any(op.operands[0].data is None for op in static)):
            raise InputError("Integer activations or ports need samples to calibrate on. Pass --data.")
        wanted = self.default
        got = any(
            (layer.weights, layer.activations) == (wanted.weights, wanted.activations) for layer in layers
        )
        exotic = wanted.weights == "int4" or wanted.activations == "int16"
        if exotic and layers and not got and not self.file.rules:
            raise EdgeqError(
                f"This runtime cannot run these layers as {self.precision}. Use int8, or upgrade the runtime."
            )
