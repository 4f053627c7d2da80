"""ONNX's back end of the pipeline."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnxruntime  # loaded once here, and not again in every fork

from edgeq.errors import InputError
from edgeq.formats.onnx import nested_nodes, read_onnx
from edgeq.notes import Note, note
from edgeq.quantizer.backend import Candidate
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.onnx.float_graph import OnnxGraph
from edgeq.quantizer.onnx.lower import supported
from edgeq.quantizer.onnx.model import OnnxModel
from edgeq.quantizer.onnx.traits import SIGNED_WEIGHTS, TRAITS
from edgeq.quantizer.plan import BRANCHES, GraphPlanner
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.runtime.cpu_profile import CpuProfile
from edgeq.spec import Spec

INFERENCES_A_PROBE = 12  # each probe writes and loads the whole model, which takes about as long as so many
GROUP_SIZES = (16, 32, 64, 128, 256)
SIGNED = note(
    "signed_weights",
    "Convolutions have signed weights, which an x86 CPU without VNNI computes less exactly. "
    "For such a CPU, quantize on it, or put 'signed_weights: false' in a recipe.",
)


class OnnxBackend(GraphBackend):
    recipe_keys = (*GraphBackend.recipe_keys, "signed_weights")

    @property
    def most_probes(self) -> int:
        return self.effort.probe_inferences // INFERENCES_A_PROBE

    @staticmethod
    def open(path: Path) -> OnnxModel:
        model = OnnxModel(read_onnx(path).SerializeToString(), path)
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
        return OnnxGraph.of(self.unquantized, self.inputs.calibration.inputs(0))

    def planner(self, spec: Spec, rules: RecipeFile) -> OnnxPlanner:
        return OnnxPlanner(self, spec, rules)

    def weight_counts(self, candidate: Candidate) -> Counter[str]:
        planned: dict[str, str] = {}
        for name, layer in candidate.recipe.plan.items():
            site = self.graph.by_name[name]
            planned |= {site.node.input[position]: layer.weights for position in site.weights}
        counts: Counter[str] = Counter()
        for name, (type, size) in self.graph.model.weight_sizes().items():
            counts[planned.get(name, type)] += size
        return counts


class OnnxPlanner(GraphPlanner):
    backend: OnnxBackend
    four_bit_activations = "dynamic"

    def nearest_form(self, name: str, layer: Layer) -> Layer:
        layer = supported(self.backend.graph.by_name[name], layer)
        if layer.weights == "int4" and layer.group_size not in GROUP_SIZES:
            raise InputError(f"ONNX Runtime's group_size is one of {GROUP_SIZES}. Change the recipe.")
        return layer

    def for_this_cpu(self, recipe: Recipe) -> Recipe:
        convolutions = (node for node in self.network.weighted if node.is_convolution)
        if "signed_weights" in self.settings or all(
            recipe.plan[n.name].activations != "int8" for n in convolutions
        ):
            return recipe
        return replace(recipe, signed_weights=self.backend.profile.is_faster(SIGNED_WEIGHTS))

    def notes(self, candidate: Candidate) -> list[Note]:
        graph = self.backend.graph
        has_branches = any(node.op_type == "If" for node in nested_nodes(graph.model.parsed.graph))
        notes = super().notes(candidate) + ([BRANCHES] if has_branches and graph.inner else [])
        return [*notes, SIGNED] if candidate.recipe.signed_weights else notes
