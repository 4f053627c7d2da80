"""ONNX's back end of the pipeline."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import onnx
import onnxruntime  # noqa: F401 (loaded once here, and not again in every fork)

from edgeq.errors import InputError
from edgeq.formats.onnx import read_onnx
from edgeq.kernels.calibrators import Range, calibrate
from edgeq.kernels.statistics import Statistics
from edgeq.progress import Progress
from edgeq.quantizer.backend import Planner, Report
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import Activations, GraphBackend
from edgeq.quantizer.layer import ACTIVATION_BITS, Layer, LayerInfo
from edgeq.quantizer.onnx.lower import lowered, sites_of, supported
from edgeq.quantizer.onnx.model import OnnxModel
from edgeq.quantizer.recipe import Recipe, RecipeFile, rules_text
from edgeq.quantizer.request import Request
from edgeq.runtime.onnx import OnnxSession
from edgeq.spec import Spec

HISTOGRAM_VALUES = 20_000  # of each tensor, for each sample
MOST_PROBES = {"fast": 6, "normal": 16, "best": 200}  # each writes and loads the whole model
GROUP_SIZES = (16, 32, 64, 128, 256)
DEFAULTS = {
    "fp16": Layer("float16"),
    "dynamic": Layer("int8", "dynamic"),
    "int8": Layer("int8", "int8"),
    "int16": Layer("int8", "int16"),
    "mixed8_16": Layer("int8", "int8"),
}


class OnnxBackend(GraphBackend):
    source: OnnxModel

    def __init__(self, request: Request, folder: Path, progress: Report) -> None:
        super().__init__(request, folder, progress)
        self.sites, self.most_probes = sites_of(self.source.parsed.graph), MOST_PROBES[request.effort]
        self.layers = {}
        for name, site in self.sites.items():
            channels = len(next(iter(site.weights.values())))
            self.layers[name] = LayerInfo(site.node.op_type, site.size, channels, site.size)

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
        return OnnxModel(lowered(self.source.parsed, self.sites, recipe.plan, partial(self._clip, recipe)))

    def activations(self, recipe: Recipe, name: str) -> Activations | None:
        layer, result = recipe.plan[name], self.sites[name].result
        if result not in self._statistics:
            return None
        clip = self._clip(recipe, result, layer) if layer.is_static else None
        return Activations(self._statistics[result], layer.calibrator, clip)

    @cached_property
    def _statistics(self) -> dict[str, Statistics]:
        sites = [site for site in self.sites.values() if site.node.op_type != "Gather"]
        results = (site.result for site in sites if site.node.op_type == "Conv")
        statistics = {name: Statistics() for name in (*(site.node.input[0] for site in sites), *results)}
        exposed, ports = onnx.load_from_string(self.source.content()), self.source.outputs
        inner = (name for name in statistics if all(name != port.name for port in ports))
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        session = OnnxSession(exposed.SerializeToString(), self.request.threads)
        for done, (inputs, weight) in enumerate(zip(self.samples, self.samples.weights, strict=True)):
            self.progress(Progress("calibrating", done, len(self.samples)))
            for port, values in zip(session.outputs, session.run(inputs), strict=True):
                if port.name in statistics:
                    statistics[port.name].update(values, weight, HISTOGRAM_VALUES)
        return statistics

    def _clip(self, recipe: Recipe, tensor: str, layer: Layer) -> Range:
        self.require_samples_for(layer.activations)
        bits, symmetric = ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric"
        calibrator = "auto" if layer.calibrator == "downstream" else layer.calibrator
        return calibrate(self._statistics[tensor], calibrator, bits, symmetric, recipe.percentile)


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
        return Recipe(
            self.precision, effort, percentile=self.rules.settings.get("percentile", 99.99), plan=plan
        )

    def settle(self, name: str, layer: Layer) -> Layer:
        return supported(self.backend.sites[name], replace(layer, **self.rules_for(name)))

    def recipe_text(self, recipe: Recipe) -> str:
        return rules_text(
            {**self.rules.settings, "precision": recipe.precision, "effort": recipe.effort}, recipe.plan
        )
