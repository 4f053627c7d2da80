"""ONNX's back end of the pipeline."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx
import onnxruntime  # loaded once here, and not again in every fork

from edgeq.errors import InputError
from edgeq.formats.onnx import nested_nodes, read_onnx
from edgeq.notes import Note, note
from edgeq.quantizer.backend import Candidate
from edgeq.quantizer.costs import INTEGERS
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.onnx.float_graph import OnnxGraph
from edgeq.quantizer.onnx.model import OnnxModel
from edgeq.quantizer.onnx.sites import FEWEST_VALUES
from edgeq.quantizer.onnx.support import supported
from edgeq.quantizer.onnx.traits import LEAKY_AS_SUM, SIGNED_WEIGHTS, TRAITS
from edgeq.quantizer.plan import BRANCHES, GraphPlanner
from edgeq.quantizer.recipe import LayerSettings, Recipe, RecipeFile
from edgeq.runtime.cpu_profile import CpuProfile
from edgeq.spec import Spec

INFERENCES_A_PROBE = 12  # each probe writes and loads the whole model, which takes about as long as so many
WEIGHT_TYPES = ("float32", "int8", "uint8")
FEWEST_COUNTED = 64
NCHWC = "com.microsoft.nchwc"
GROUP_SIZES = (16, 32, 64, 128, 256)
SIGNED = note(
    "signed_weights",
    "The weights are signed, which an x86 CPU without VNNI computes less exactly. "
    "If the file is to run on one, put 'reduce_range: true' in a recipe.",
)


class OnnxBackend(GraphBackend):
    recipe_keys = (*GraphBackend.recipe_keys, "signed_weights", "reduce_range", "leaky_as_sum")

    @property
    def most_probes(self) -> int:
        return self.effort.probe_inferences // INFERENCES_A_PROBE

    @staticmethod
    def open(path: Path) -> OnnxModel:
        read = read_onnx(path)
        model = OnnxModel(read.parsed.SerializeToString(), path, runs_from_file=read.is_converted)
        if not model.inputs or not model.outputs:
            raise InputError(f"{path}: has no inputs or outputs, so it cannot be verified. Export it again.")
        return model

    @staticmethod
    def describe(path: Path) -> Description:
        return OnnxBackend.open(path).describe()

    @staticmethod
    def cpu_profile(folder: str | None) -> CpuProfile:
        return CpuProfile(folder, f"onnxruntime {onnxruntime.__version__}", TRAITS)

    @cached_property
    def graph(self) -> OnnxGraph:
        assert isinstance(self.unquantized, OnnxModel)
        return OnnxGraph.of(self.unquantized, self.inputs.calibration.inputs(0), self.context.passes)

    def planner(self, spec: Spec, rules: RecipeFile) -> OnnxPlanner:
        return OnnxPlanner(self, spec, rules)

    def weight_counts(self, candidate: Candidate) -> Counter[str]:
        planned: dict[str, str] = {}
        for name, layer in candidate.recipe.plan.items():
            site = self.graph.by_name[name]
            planned |= {site.node.input[position]: layer.weights for position in site.weights}
        counts: Counter[str] = Counter()
        for tensor in self.graph.plain.graph.initializer:
            type, size = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name, math.prod(tensor.dims)
            if tensor.dims[1:] and size >= FEWEST_COUNTED and type in WEIGHT_TYPES:
                counts[planned.get(tensor.name, type)] += size
        return counts


class OnnxPlanner(GraphPlanner):
    backend: OnnxBackend
    four_bit_activations = "dynamic"
    learns_from_weights = True

    @cached_property
    def default(self) -> Layer:
        """Arm's fast 4-bit kernel takes no zero points, and compensated rounding makes up for them."""
        layer = super().default
        is_compensated = layer.is_compensated and self.backend.has_samples
        return replace(layer, scheme="symmetric") if layer.weights == "int4" and is_compensated else layer

    def rules_for(self, name: str) -> LayerSettings:
        """A recipe of version 1 left a small convolution float by not naming it."""
        rules, info = super().rules_for(name), self.backend.layers[name]
        is_left_out = self.rules.version == 1 and self.rules.rules and not rules
        return {"weights": "float32"} if is_left_out and 0 < info.weights < FEWEST_VALUES else rules

    def nearest_form(self, name: str, layer: Layer) -> Layer:
        layer = supported(self.backend.graph.by_name[name], layer)
        if layer.weights == "int4" and layer.group_size not in GROUP_SIZES:
            raise InputError(f"ONNX Runtime's group_size is one of {GROUP_SIZES}. Change the recipe.")
        return layer

    def for_this_cpu(self, recipe: Recipe) -> Recipe:
        is_faster = self.backend.profile.is_faster
        layers = recipe.plan.items()
        kinds = {self.backend.layers[name].operator for name, layer in layers if layer.activations == "int8"}
        if "LeakyRelu" in kinds and "leaky_as_sum" not in self.settings:
            recipe = replace(recipe, leaky_as_sum=is_faster(LEAKY_AS_SUM))
        multiplies = any(x.weights == "int8" and x.activations in ("int8", "dynamic") for _, x in layers)
        if "signed_weights" in self.settings or not multiplies:
            return recipe
        if is_faster(SIGNED_WEIGHTS):
            return replace(recipe, signed_weights=True)
        # Kernels that saturate do so to be faster, and they are exact at 7 bits.
        saturates = self.backend.profile.ratio(SIGNED_WEIGHTS) is None
        is_reduced = saturates and self.settings.get("reduce_range", True) and is_faster(INTEGERS)
        return replace(recipe, signed_weights=is_reduced, reduce_range=is_reduced)

    def notes(self, candidate: Candidate) -> list[Note]:
        graph = self.backend.graph
        has_branches = any(node.op_type == "If" for node in nested_nodes(graph.plain.graph))
        notes = super().notes(candidate) + ([BRANCHES] if has_branches and graph.inner else [])
        if candidate.recipe.signed_weights and not candidate.recipe.reduce_range:
            notes.append(SIGNED)
        if kinds := graph.unknown_layers():
            text = "Left as they are, with their weights: {operators}."
            if any(NCHWC in kind for kind in kinds):
                text += " ONNX Runtime laid these out for one CPU. Quantize the file from before it did."
            notes.append(
                note("unchanged", text, operators=", ".join(f"{n} × {kind}" for kind, n in kinds.items()))
            )
        return notes
