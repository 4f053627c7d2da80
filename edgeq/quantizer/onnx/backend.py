"""ONNX's back end of the pipeline."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # noqa: F401 (loaded once here, and not again in every fork)

from edgeq.card import CLEARLY_FASTER
from edgeq.errors import InputError
from edgeq.formats.onnx import nested_nodes, read_onnx
from edgeq.kernels.calibrators import Range, calibrate, headroom
from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import Statistics
from edgeq.notes import Note, note
from edgeq.progress import Progress
from edgeq.quantizer.backend import Planner, Variant, shares
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import BRANCHES, Activations, GraphBackend
from edgeq.quantizer.layer import ACTIVATION_BITS, Layer, LayerInfo
from edgeq.quantizer.onnx.draft import Draft
from edgeq.quantizer.onnx.lower import lowered, mean_error, supported
from edgeq.quantizer.onnx.model import OnnxModel
from edgeq.quantizer.onnx.sites import joins_of, sites_of
from edgeq.quantizer.recipe import Recipe, RecipeFile, rules_text
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.onnx import OnnxSession
from edgeq.spec import Spec

HISTOGRAM_VALUES = 20_000  # of each tensor, for each sample
MOST_PROBES = {"fast": 6, "normal": 16, "best": 200}  # each writes and loads the whole model
GROUP_SIZES = (16, 32, 64, 128, 256)
SETTINGS = ("percentile", "correct_bias", "signed_weights")  # those of a recipe that apply to ONNX
SIGN_SAMPLES, SAME_NOISE = 4, 1.2
SIGNED = note(
    "signed_weights",
    "Convolutions have signed weights, which are faster here. An x86 CPU without VNNI computes them less "
    "exactly: for one, quantize there, or put 'signed_weights: false' in a recipe.",
)
DEFAULTS = {
    "fp16": Layer("float16"),
    "dynamic": Layer("int8", "dynamic"),
    "int8": Layer("int8", "int8"),
    "int16": Layer("int8", "int16"),
    "mixed8_16": Layer("int8", "int8"),
}


@dataclass(frozen=True)
class Observed:
    statistics: dict[str, Statistics]  # by tensor
    means: dict[str, Floats]  # of each input channel, by site
    shapes: dict[str, tuple[int, ...]]  # of each tensor, in the last sample


class OnnxBackend(GraphBackend):
    source: OnnxModel

    def prepare(self, model: OnnxModel) -> None:
        self.model, self.sites = model, sites_of(model.parsed.graph)
        self.most_probes = MOST_PROBES[self.request.effort]
        self._bounded = {node.output[0] for node in model.parsed.graph.node if node.op_type == "Clip"}
        self.forget_samples()
        self.layers = {}
        for name, site in self.sites.items():
            channels = len(next(iter(site.weights.values())))
            self.layers[name] = LayerInfo(site.node.op_type, site.size, channels, site.size)

    def forget_samples(self) -> None:
        vars(self).pop("_observed", None)
        self._errors: dict[tuple[str, Layer], Floats | None] = {}
        self._clips: dict[tuple[object, ...], Range] = {}

    @staticmethod
    def open(path: Path) -> OnnxModel:
        model = OnnxModel(read_onnx(path).SerializeToString(), path)
        if not model.inputs or not model.outputs:
            raise InputError(f"{path}: has no inputs or outputs, so it cannot be verified. Export it again.")
        return model

    @staticmethod
    def describe(path: Path) -> Description:
        return OnnxBackend.open(path).describe()

    def planner(self, spec: Spec, rules: RecipeFile) -> Planner:
        self.require_samples_for(spec.precision)
        return OnnxPlanner(self, spec, rules)

    def auto_precision(self, spec: Spec, rules: RecipeFile) -> tuple[str, str]:
        convolutional = any(layer.operator == "Conv" for layer in self.layers.values())
        reason = "auto takes int8 for a convolutional model with samples, and dynamic for any other."
        return "int8" if self.has_samples and convolutional else "dynamic", reason

    def draft(self, recipe: Recipe) -> OnnxModel:
        biases = self._corrected_biases(recipe) if recipe.correct_bias else {}
        draft = Draft(self.model.parsed, biases, bool(recipe.signed_weights))
        return OnnxModel(lowered(draft, self.sites, recipe.plan, partial(self._clip, recipe)))

    def _corrected_biases(self, recipe: Recipe) -> dict[str, Floats]:
        constants, biases = {t.name: t for t in self.model.parsed.graph.initializer}, {}
        for name, layer in recipe.plan.items():
            site = self.sites[name]
            if layer.has_integer_weights and site.bias and name in self._observed.means:
                if (name, layer) not in self._errors:
                    self._errors[name, layer] = mean_error(site, layer, self._observed.means[name])
                bias, error = onnx.numpy_helper.to_array(constants[site.bias]), self._errors[name, layer]
                if error is not None and error.shape == bias.shape and np.isfinite(error).all():
                    biases[site.bias] = (bias - error).astype(np.float32)
        return biases

    def weight_shares(self, variant: Variant) -> dict[str, float]:
        planned = {
            self.sites[name].node.input[position]: layer.weights
            for name, layer in variant.recipe.plan.items()
            for position in self.sites[name].weights
        }
        counts: Counter[str] = Counter()
        for name, (type, size) in self.model.weight_sizes().items():
            counts[planned.get(name, type)] += size
        return shares(counts)

    def activations(self, recipe: Recipe, name: str) -> Activations | None:
        layer, result = recipe.plan[name], self.sites[name].result
        if result not in self._observed.statistics:
            return None
        clip = self._clip(recipe, result, layer) if layer.is_static else None
        return Activations(self._observed.statistics[result], layer.calibrator, clip)

    @cached_property
    def _observed(self) -> Observed:
        sites = {n: s for n, s in self.sites.items() if s.node.op_type != "Gather" and not s.is_inner}
        tensors = [site.node.input[0] for site in sites.values()]
        tensors += [site.result for site in sites.values() if site.node.op_type == "Conv"]
        tensors += [join.result for join in joins_of(self.model.parsed.graph, self.sites)]
        observed = Observed({name: Statistics() for name in tensors}, {}, {})
        exposed, ports = onnx.load_from_string(self.model.content()), self.source.outputs
        inner = (name for name in observed.statistics if all(name != port.name for port in ports))
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        session = OnnxSession(exposed.SerializeToString(), self.request.threads)
        for done, (inputs, weight) in enumerate(zip(self.samples, self.samples.weights, strict=True)):
            self.progress(Progress("calibrating", done, len(self.samples)))
            found = dict(zip((port.name for port in session.outputs), session.run(inputs), strict=True))
            for name, statistics in observed.statistics.items():
                statistics.update(found[name], weight, HISTOGRAM_VALUES)
                observed.shapes[name] = found[name].shape
            for name, site in sites.items():
                if site.bias and (values := found[site.node.input[0]]).size:
                    channels = 1 if site.node.op_type == "Conv" else values.ndim - 1
                    mean = values.mean(tuple(axis for axis in range(values.ndim) if axis != channels))
                    observed.means[name] = observed.means.get(name, 0) + mean * (weight / len(self.samples))
        return observed

    def _clip(self, recipe: Recipe, tensor: str, layer: Layer) -> Range:
        self.require_samples_for(layer.activations)
        bits, symmetric = ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric"
        calibrator = "auto" if layer.calibrator in ("peaks", "downstream") else layer.calibrator
        settings = calibrator, bits, symmetric, recipe.percentile
        if (tensor, settings) not in self._clips:
            low, high = calibrate(self._observed.statistics[tensor], *settings)
            # The runtime fuses a Clip into the layer before it only if the range stays within its bounds.
            may_grow = calibrator in ("auto", "minmax") and tensor not in self._bounded
            room = headroom(self._observed.shapes[tensor], self.trust) if may_grow else 1
            self._clips[tensor, settings] = low * room, high * room
        return self._clips[tensor, settings]


class OnnxPlanner(Planner):
    backend: OnnxBackend

    def first_recipe(self) -> Recipe:
        effort = self.request.effort
        four_bit = Layer("int4", "dynamic", "group", method="learned" if effort == "best" else "mse")
        default = replace(
            DEFAULTS.get(self.precision, four_bit), calibrator=self.request.calibrator or "auto"
        )
        plan = {name: self.settle(name, default) for name in self.backend.layers}
        if any(layer.weights == "int4" and layer.group_size not in GROUP_SIZES for layer in plan.values()):
            raise InputError(f"ONNX Runtime's group_size is one of {GROUP_SIZES}. Change the recipe.")
        settings = {key: value for key, value in self.rules.settings.items() if key in SETTINGS}
        # A saved recipe names every layer. One that is silent on biases was made without correcting them.
        is_saved = all(any(rule.is_exactly(name) for rule in self.rules.rules) for name in plan)
        corrects = self.backend.has_samples and effort != "fast" and self.precision != "fp16" and not is_saved
        recipe = replace(Recipe(self.precision, effort, correct_bias=corrects, plan=plan), **settings)
        return replace(recipe, signed_weights=bool(recipe.signed_weights)) if is_saved else recipe

    def tuned(self, recipe: Recipe) -> Recipe:
        """Signed weights are faster with VNNI and on Arm, but their sums saturate on an older x86."""
        sites = self.backend.sites
        convolves = any(
            x.activations == "int8" and sites[n].node.op_type == "Conv" for n, x in recipe.plan.items()
        )
        if recipe.signed_weights is not None or not convolves:
            return recipe
        unsigned, signed = options = [replace(recipe, signed_weights=each) for each in (False, True)]
        reference = self.backend.search_reference
        noises = [reference.noise_of(self.backend.draft(each), SIGN_SAMPLES) for each in options]
        try:
            unsigned_ms, signed_ms = self.backend.latencies_ms(options)
        except ModelRefused:
            return unsigned
        return (
            signed
            if noises[1] <= SAME_NOISE * noises[0] and signed_ms < CLEARLY_FASTER * unsigned_ms
            else unsigned
        )

    def notes(self, variant: Variant) -> list[Note]:
        has_branches = any(node.op_type == "If" for node in nested_nodes(self.backend.model.parsed.graph))
        is_inside = any(site.is_inner for site in self.backend.sites.values())
        return [BRANCHES] * (has_branches and is_inside) + [SIGNED] * bool(variant.recipe.signed_weights)

    def settle(self, name: str, layer: Layer) -> Layer:
        return supported(self.backend.sites[name], replace(layer, **self.rules_for(name)))

    def recipe_text(self, recipe: Recipe) -> str:
        chosen = {"precision": recipe.precision, "effort": recipe.effort, "correct_bias": recipe.correct_bias}
        chosen |= {
            key: value for key in ("scale", "widen", "signed_weights") if (value := getattr(recipe, key))
        }
        return rules_text({**self.rules.settings, **chosen}, recipe.plan)
