"""The first recipe for a runnable model: the precision's defaults, the guards, then the user's own rules."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import cached_property

from edgeq.card import NEEDS_SAMPLES, WORST_DIVERGENCE
from edgeq.errors import InputError
from edgeq.kernels.calibrators import Target, entropy_loss
from edgeq.kernels.weights import Weights
from edgeq.notes import Note, note
from edgeq.quantizer.backend import Candidate, Planner
from edgeq.quantizer.efforts import GROUPED_ROWS_SHARE
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import ACTIVATION_BITS, FLOAT_LAYER, Layer, Reason, Why
from edgeq.quantizer.methods import guards
from edgeq.quantizer.methods.calibration import compensable_layers, unobserved_layers
from edgeq.quantizer.network import Node
from edgeq.quantizer.recipe import EQUALISED_ON_SAMPLES, Recipe, RecipeFile, recipe_text, unmet_settings
from edgeq.runtime.interpreter import ModelRefused
from edgeq.spec import Spec

FOUR_BIT = ("int4", "mixed4_8")
COMPENSATED_SHARE = 0.3  # of the layers: it takes two more passes over the samples, which fewer do not repay
RANGE_SAMPLES = 48  # on which a quantized source's own ranges are compared with calibrated ones
BRANCHES = note("branches", "Every branch is quantized, but only those that the samples take are verified.")

Reasons = Iterable[tuple[Node, Why]]


class GraphPlanner(Planner):
    backend: GraphBackend
    four_bit_activations = "int8"  # those that the format's 4-bit kernels take, given samples
    learns_from_weights = False  # whether the grids of its groups can be learned with no samples

    def __init__(self, backend: GraphBackend, spec: Spec, rules: RecipeFile) -> None:
        if spec.precision in NEEDS_SAMPLES and not backend.has_samples:
            raise InputError(
                f"{spec.precision} needs samples to calibrate on. Pass --data, or use -p dynamic."
            )
        super().__init__(backend, spec, rules)
        self.network, self.effort = backend.graph.network, backend.effort
        self._unobserved = unobserved_layers(self.network, backend.inputs.calibration)
        self._compensable = compensable_layers(self.network, backend.inputs.calibration)

    @abstractmethod
    def nearest_form(self, name: str, layer: Layer) -> Layer:
        """The nearest thing to these settings that the layer's operator, and the runtime, can really do."""

    def for_this_cpu(self, recipe: Recipe) -> Recipe:
        """With the format's rewrites that the CPU's profile says are faster."""
        return recipe

    @cached_property
    def default(self) -> Layer:
        """What a layer becomes when nothing says otherwise."""
        calibrator = self.request.calibrator or self.effort.calibrator
        if self.precision == "fp16":
            return Layer("float16")
        if self.precision == "dynamic":
            return Layer("int8", "dynamic", method="gptq" if self.effort.is_thorough else "nearest")
        if self.precision in FOUR_BIT:
            activations = self.four_bit_activations if self.backend.has_samples else "dynamic"
            return Layer(
                "int4", activations, "auto", method=self.effort.few_bit_method, calibrator=calibrator
            )
        cheap = sum(map(self._is_cheap_to_compensate, self.network.weighted.values()))
        is_worthwhile = cheap and cheap >= COMPENSATED_SHARE * len(self.network.weighted)
        activations = "int16" if self.precision == "int16" else "int8"
        method = "gptq" if is_worthwhile else "nearest"
        return Layer("int8", activations, method=method, calibrator=calibrator)

    def _is_cheap_to_compensate(self, weights: Weights) -> bool:
        """By the values that are gathered for it, in rows of a dense layer."""
        gathered = weights.inputs * (weights.groups * GROUPED_ROWS_SHARE if weights.groups > 1 else 1)
        return gathered <= self.effort.most_inputs_at_8_bits

    def settle(self, name: str, layer: Layer) -> Layer:
        """A layer after the user's rules, and within what can be done with it."""
        node = self.network.by_name.get(name)
        if node and node.weights and layer.weights == "int8" and layer.is_compensated:
            # Among 4-bit layers an 8-bit one still earns its time, by undoing their error.
            is_worthwhile = self.precision in FOUR_BIT or self._is_cheap_to_compensate(node.weights)
            layer = replace(layer, method="gptq" if is_worthwhile else "nearest")
        settings = self.rules_for(name)
        ruled = replace(layer, **settings)
        if (ruled.weights, ruled.activations) != (layer.weights, layer.activations) and "why" not in settings:
            ruled = replace(ruled, why="the recipe says so")
        return self._supported(name, ruled)

    def _supported(self, name: str, layer: Layer) -> Layer:
        if layer.is_static and name in self._unobserved:
            if self.backend.layers[name].channels:
                layer = replace(layer, activations="dynamic", why=self._unobserved[name])
            else:
                layer = replace(layer, activations="float", why="")
        layer = self.nearest_form(name, layer)
        if not (layer.has_integer_weights and layer.is_compensated) or name in self._compensable:
            return layer
        if layer.method == "learned" and layer.granularity == "group" and self.learns_from_weights:
            return layer
        return replace(layer, method="nearest" if layer.weights == "int8" else "mse")

    def changed(self, recipe: Recipe, reasons: Mapping[str, Why], **changes: str) -> Recipe:
        plan = dict(recipe.plan)
        for name, why in reasons.items():
            if before := plan.get(name):
                after = self.settle(name, replace(before, why=why, **changes))  # type: ignore[arg-type]
                plan[name] = before if after == before else after  # one that is unchanged keeps its reason
        return replace(recipe, plan=plan)

    def changed_nodes(self, recipe: Recipe, reasons: Reasons, **changes: str) -> Recipe:
        return self.changed(recipe, {node.name: why for node, why in reasons}, **changes)

    def first_recipe(self) -> Recipe:
        backend = self.backend
        names = [name for name, info in backend.layers.items() if info.is_quantizable]
        recipe = Recipe(
            self.precision,
            equalise=self._equalisation(),
            correct_bias=self.precision in FOUR_BIT or not (self.precision == "fp16" or self.effort.is_hasty),
            widen=backend.usual_widening,
            plan={name: self.settle(name, self.default) for name in names},
        )
        recipe = replace(recipe, **self.settings)
        recipe = replace(  # the flags win
            recipe,
            precision=self.precision,
            effort=self.request.effort,
            io=self.request.io or recipe.io,
            scale=None if self.spec.scale == 1 else self.spec.scale,
            widen=recipe.widen if backend.can_widen else 0.0,
        )
        self._require_samples(recipe)
        if self.default.is_static:
            recipe = self._guarded(recipe)
            with backend.context.passes.trying("the source's ranges"):
                recipe = self._with_better_ranges(recipe)
        return self.for_this_cpu(recipe)

    def tidied(self, recipe: Recipe) -> Recipe:
        """After layers were raised."""
        has_weights = any(layer.channels for layer in self.backend.layers.values())
        if self.spec.strict or recipe.io in ("int8", "uint8") or not has_weights:
            return recipe
        static = {node for node in self.network.nodes if recipe.plan.get(node.name, FLOAT_LAYER).is_static}
        return self.changed_nodes(recipe, guards.islands(self.network, static), activations="float")

    def notes(self, candidate: Candidate) -> list[Note]:
        return list(self.backend.context.passes.skipped.values())

    def recipe_text(self, recipe: Recipe) -> str:
        """The commonest layer is written once, and the others as exceptions to it."""
        weighted = [name for name, node in self.network.by_name.items() if node.weights]
        layers = Counter(replace(recipe.plan[name], why="") for name in weighted)
        default = layers.most_common(1)[0][0] if layers else self.default
        exceptions = {
            name: layer
            for name, layer in recipe.plan.items()
            if self._supported(name, default) != layer
            or unmet_settings(asdict(default), layer, self.backend.layers[name])
        }
        return recipe_text(recipe, self.backend.recipe_keys, default, exceptions)

    def _equalisation(self) -> str:
        if self.precision == "fp16":
            return "none"
        if not self.backend.has_samples:
            return "weights" if self.precision in FOUR_BIT else "none"
        return "int4" if self.precision in FOUR_BIT and self.effort.is_thorough else "int8"

    def _require_samples(self, recipe: Recipe) -> None:
        calibrates = recipe.io in ("int8", "uint8") or recipe.equalise in EQUALISED_ON_SAMPLES
        static = [name for name, layer in recipe.plan.items() if layer.is_static]
        calibrates |= any(not self.backend.layers[name].is_table for name in static)
        if calibrates and not self.backend.has_samples:
            raise InputError("Integer activations or ports need samples to calibrate on. Pass --data.")

    def _guarded(self, recipe: Recipe) -> Recipe:
        network = self.network
        if self.request.calibrator is None:
            # The largest scores are the rare values that a calibrator would clip.
            last = guards.last_layers(network)
            reasons = ((node, recipe.plan[node.name].why) for node in last if node.name in recipe.plan)
            recipe = self.changed_nodes(recipe, reasons, calibrator="minmax")
            if not self.backend.calibration(recipe).is_saturated:
                recipe = self.changed_nodes(recipe, self._partly_used(recipe), calibrator="downstream")
        if self.spec.strict:
            return recipe
        if self.default.activations == "int8":
            blocks = guards.transformer(network)
            why = "a transformer's few huge values would take every code"
            dense = ((node, why) for node in blocks if node.weights)
            recipe = self.changed_nodes(recipe, dense, activations="dynamic")
            others = ((node, Reason.BETWEEN_FLOATS) for node in blocks if not node.weights)
            recipe = self.changed_nodes(recipe, others, activations="float")
        if recipe.io in (None, "float32"):
            recipe = self.changed_nodes(recipe, guards.tail(network), activations="float")
            if self.default.activations == "int8":
                recipe = self.changed_nodes(recipe, guards.head(network), activations="dynamic")
        observed = self.backend.calibration(recipe).observed()
        recipe = self.changed_nodes(recipe, guards.unsafe(network, observed), activations="float")
        return self.tidied(self.changed_nodes(recipe, self._sensitive(recipe), activations="float"))

    def _partly_used(self, recipe: Recipe) -> Reasons:
        """The int8 layers of whose output the next operators let only a part through."""
        ranges = self.backend.calibration(recipe).equalised(recipe).ranges
        for node in guards.last_layers(self.network):
            layer = recipe.plan.get(node.name, FLOAT_LAYER)
            if layer.activations == "int8" and ranges.is_partly_used(node.outputs[0]):
                yield node, layer.why

    def _sensitive(self, recipe: Recipe) -> Reasons:
        ranges = self.backend.calibration(recipe).equalised(recipe).ranges
        for node in self.network.nodes:
            layer = recipe.plan.get(node.name, FLOAT_LAYER)
            if layer.is_static and layer.calibrator == "entropy":
                output = node.outputs[0]
                target = Target(ACTIVATION_BITS[layer.activations], layer.is_symmetric)
                loss = entropy_loss(ranges.histograms[output], ranges.range_of(recipe, output, layer), target)
                if loss > recipe.sensitive_kl:
                    why = f"sensitive: its entropy loss of {loss:.2g} is over {recipe.sensitive_kl:g}"
                    yield from ((near, why) for near in (node, *self.network.consumers[output]))

    def _with_better_ranges(self, recipe: Recipe) -> Recipe:
        """A model trained for its ranges may rely on their clipping, which calibration cannot see."""
        network, backend = self.network, self.backend
        has_inner_ranges = len(network.source_ranges) > len(network.inputs) + len(network.outputs)
        if not has_inner_ranges or {"ranges", "equalise"} & self.settings.keys():
            return recipe
        reference = backend.calibration_reference(recipe, backend.source, RANGE_SAMPLES)

        def divergence(option: Recipe) -> float:
            try:
                draft = backend.calibration(option).draft(option, is_trial=True)
                return reference.quality_of(draft).divergence
            except ModelRefused:
                return WORST_DIVERGENCE

        own = replace(recipe, ranges="source", equalise="none")
        if (self.default.weights, self.default.activations) == ("int8", "int8"):
            # Plain rounding gives the weights their old codes back, so the source's arithmetic is repeated.
            were_integer = (
                (node, "") for node in network.nodes if network.source_ranges.keys() >= {*node.outputs}
            )
            own = replace(own, correct_bias=False)
            own = self.changed_nodes(own, were_integer, activations="int8", method="nearest")
        return min(own, recipe, key=divergence)
