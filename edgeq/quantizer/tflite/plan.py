"""The first recipe for a precision: its defaults, the guards, then the user's own rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from edgeq.errors import EdgeqError, InputError
from edgeq.formats.tflite.graph import Operator
from edgeq.kernels.calibrators import Target, entropy_loss
from edgeq.notes import Note
from edgeq.quantizer.backend import Planner, Variant
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import ACTIVATION_BITS, FLOAT_LAYER, Layer, Reason, Why
from edgeq.quantizer.recipe import EQUALISED_ON_SAMPLES, Recipe, RecipeFile, recipe_text
from edgeq.quantizer.tflite import guards
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.graph.operators import row_of, stored_weights
from edgeq.quantizer.tflite.graph.weights import has_weights, is_pointwise, matrix_shape, weighted, weights_of
from edgeq.quantizer.tflite.lowering.selftest import POINTWISE
from edgeq.quantizer.tflite.notes import notes_on
from edgeq.spec import Spec

FOUR_BIT = ("int4", "mixed4_8")
# At 8 bits compensation matters where a sum has few terms, and its cost grows with their square.
MOST_INPUTS_AT_8_BITS = {"fast": 0, "normal": 300, "best": 2500}
COMPENSATED_SHARE = 0.3  # of the layers
MOST_DEPTHWISE_WEIGHTS = 1000


def _is_wide_depthwise(operator: Operator) -> bool:
    """Each channel is a problem of its own, so these take most of the time, and 8 bits already serve them."""
    return operator.kind == "DEPTHWISE_CONV_2D" and weights_of(operator).size > MOST_DEPTHWISE_WEIGHTS


class TFLitePlanner(Planner):
    backend: GraphBackend

    def __init__(self, backend: GraphBackend, builder: ModelBuilder, spec: Spec, rules: RecipeFile) -> None:
        backend.require_samples_for(spec.precision)
        super().__init__(backend, spec, rules)
        self.builder = builder
        self._operators = {operator.name: operator for operator in builder.whole.operators}

    @property
    def default(self) -> Layer:
        """What a layer becomes when nothing says otherwise."""
        effort, has_samples = self.request.effort, self.builder.has_samples
        if self.precision == "fp16":
            return Layer("float16")
        if self.precision == "dynamic":
            return Layer("int8", "dynamic", method="gptq" if effort == "best" and has_samples else "nearest")
        usual = "minmax" if effort == "fast" else "peaks" if self.request.shortcuts else "auto"
        calibrator = self.request.calibrator or usual
        if self.precision in FOUR_BIT:
            method = {"fast": "mse", "normal": "gptq", "best": "learned"}[effort] if has_samples else "mse"
            return Layer(
                "int4", "int8" if has_samples else "dynamic", "auto", method=method, calibrator=calibrator
            )
        activations = "int16" if self.precision == "int16" else "int8"
        method = "gptq" if self._compensates_8_bits else "nearest"
        return Layer("int8", activations, method=method, calibrator=calibrator)

    @cached_property
    def _compensates_8_bits(self) -> bool:
        """It takes two more passes over the samples, which a few small layers do not repay."""
        most = MOST_INPUTS_AT_8_BITS[self.request.effort]
        cheap = [matrix_shape(operator)[1] <= most for operator in weighted(self.builder.graph)]
        is_worthwhile = sum(cheap) >= COMPENSATED_SHARE * len(cheap)
        return most > 0 and (is_worthwhile or not self.builder.effort.stops_early)

    def settle(self, name: str, layer: Layer) -> Layer:
        operator = self._operators[name]
        if has_weights(operator) and layer.weights == "int8" and layer.is_compensated:
            cheap = matrix_shape(operator)[1] <= MOST_INPUTS_AT_8_BITS[self.request.effort]
            cheap &= not self.builder.effort.stops_early or not _is_wide_depthwise(operator)
            # Among 4-bit layers an 8-bit one still earns its time, by undoing their error.
            layer = replace(layer, method="gptq" if cheap or self.precision in FOUR_BIT else "nearest")
        settings = self.rules.layer_settings(operator.name, operator.label)
        ruled = replace(layer, **settings)
        if (ruled.weights, ruled.activations) != (layer.weights, layer.activations) and "why" not in settings:
            ruled = replace(ruled, why="the recipe says so")
        return self.builder.supported(operator, ruled)

    def changed_operators(
        self, recipe: Recipe, reasons: Iterable[tuple[Operator, Why]], **changes: str
    ) -> Recipe:
        return self.changed(recipe, {operator.name: why for operator, why in reasons}, **changes)

    def first_recipe(self) -> Recipe:
        builder, request = self.builder, self.request
        operators = [op for op in builder.whole.operators if row_of(op) or stored_weights(op)]
        recipe = Recipe(
            self.precision, request.effort, self._equalisation(), self._corrects_bias(), io=request.io
        )
        plan = {operator.name: self.settle(operator.name, self.default) for operator in operators}
        recipe = replace(recipe, plan=plan, **self.rules.settings)
        recipe = replace(recipe, precision=self.precision, effort=request.effort, io=request.io or recipe.io)
        recipe = replace(recipe, shortcuts=request.shortcuts)
        self._check_recipe(recipe)
        if self.default.is_static:
            recipe = self._guarded(recipe)
        if self.default.weights == "int4" and not self.spec.strict:
            depthwise = (op for op in operators if op.kind == "DEPTHWISE_CONV_2D")
            why = "depthwise layers have few weights, and no fast 4-bit kernel"
            recipe = self.changed_operators(
                recipe, ((operator, why) for operator in depthwise), weights="int8"
            )
        return recipe

    def tidied(self, recipe: Recipe) -> Recipe:
        if self.spec.strict or recipe.io in ("int8", "uint8"):
            return recipe
        if not any(layer.channels for layer in self.backend.layers.values()):
            return recipe
        graph = self.builder.graph
        static = {op for op in graph.operators if op.name in recipe.plan and recipe.plan[op.name].is_static}
        return self.changed_operators(recipe, guards.islands(graph, static), activations="float")

    def recipe_text(self, recipe: Recipe) -> str:
        operators = [op for op in self.builder.whole.operators if op.name in recipe.plan]
        layers = Counter(replace(recipe.plan[op.name], why="") for op in operators if has_weights(op))
        default = layers.most_common(1)[0][0] if layers else self.default
        exceptions = {
            op.name: recipe.plan[op.name]
            for op in operators
            if self.builder.supported(op, default) != recipe.plan[op.name]
        }
        return recipe_text(recipe, default, exceptions)

    def notes(self, variant: Variant) -> list[Note]:
        return notes_on(self.builder, variant, self.default, self.spec.strict, bool(self.rules.rules))

    def can_use_dense(self, recipe: Recipe) -> bool:
        layers = {recipe.plan[op.name] for op in weighted(self.builder.whole) if is_pointwise(op)}
        integer = [layer for layer in layers if layer.activations != "float"]
        return bool(integer) and all(self.builder.selftest.runs(POINTWISE, layer) for layer in integer)

    def _equalisation(self) -> str:
        if self.precision == "fp16":
            return "none"
        if not self.builder.has_samples:
            return "weights" if self.precision in FOUR_BIT else "none"
        return "int4" if self.precision in FOUR_BIT and self.request.effort == "best" else "int8"

    def _corrects_bias(self) -> bool:
        if self.precision in FOUR_BIT:
            return True
        return self.precision != "fp16" and self.request.effort != "fast"

    def _guarded(self, recipe: Recipe) -> Recipe:
        builder, graph = self.builder, self.builder.graph
        if builder.request.calibrator is None:
            # The largest scores are the rare values that a calibrator would clip.
            recipe = self.changed_operators(
                recipe,
                ((op, recipe.plan.get(op.name, Layer()).why) for op in guards.last_layers(graph)),
                calibrator="minmax",
            )
            recipe = self.changed_operators(recipe, self._partly_used(recipe), calibrator="downstream")
        if self.spec.strict:
            return recipe
        if self.default.activations == "int8":
            blocks, why = guards.transformer(graph), "a transformer's few huge values would take every code"
            dense = ((operator, why) for operator in blocks if has_weights(operator))
            recipe = self.changed_operators(recipe, dense, activations="dynamic")
            others = ((operator, Reason.BETWEEN_FLOATS) for operator in blocks if not has_weights(operator))
            recipe = self.changed_operators(recipe, others, activations="float")
        if recipe.io in (None, "float32"):
            recipe = self.changed_operators(recipe, guards.tail(graph), activations="float")
            if self.default.activations == "int8":
                recipe = self.changed_operators(recipe, guards.head(graph), activations="dynamic")
        recipe = self.changed_operators(recipe, guards.unsafe(graph, builder.observed), activations="float")
        return self.tidied(self.changed_operators(recipe, self._sensitive(recipe), activations="float"))

    def _partly_used(self, recipe: Recipe) -> Iterable[tuple[Operator, Why]]:
        """The int8 layers of whose output the next operators let only a part through."""
        builder = self.builder
        for operator in () if builder.is_saturated else guards.last_layers(builder.graph):
            layer, output = recipe.plan.get(operator.name, FLOAT_LAYER), operator.outputs[0]
            if layer.activations == "int8" and builder.useful_range(recipe, output) != builder.extremes(
                recipe, output
            ):
                yield operator, layer.why

    def _sensitive(self, recipe: Recipe) -> Iterable[tuple[Operator, str]]:
        for operator in self.builder.graph.operators:
            layer, output = recipe.plan.get(operator.name), operator.outputs[0] if operator.outputs else None
            if layer and output and layer.is_static and layer.calibrator == "entropy":
                target = Target(ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric")
                clip = self.builder.clip(recipe, output, layer)[1]
                loss = entropy_loss(self.builder.histogram(recipe, output), clip, target)
                if loss > recipe.sensitive_kl:
                    why = f"sensitive: its entropy loss of {loss:.2g} is over {recipe.sensitive_kl:g}"
                    yield from ((near, why) for near in (operator, *self.builder.graph.consumers[output]))

    def _check_recipe(self, recipe: Recipe) -> None:
        graph = self.builder.graph
        layers = [recipe.plan[operator.name] for operator in weighted(graph)]
        calibrates = recipe.io in ("int8", "uint8") or recipe.equalise in EQUALISED_ON_SAMPLES
        static = (op for op in graph.operators if op.name in recipe.plan and recipe.plan[op.name].is_static)
        if not self.builder.has_samples and (calibrates or any(op.operands[0].data is None for op in static)):
            raise InputError("Integer activations or ports need samples to calibrate on. Pass --data.")
        wanted = self.default
        got = any(
            (layer.weights, layer.activations) == (wanted.weights, wanted.activations) for layer in layers
        )
        exotic = wanted.weights == "int4" or wanted.activations == "int16"
        if exotic and layers and not got and not self.rules.rules:
            raise EdgeqError(
                f"This runtime cannot run these layers as {self.precision}. Use int8, or upgrade the runtime."
            )
