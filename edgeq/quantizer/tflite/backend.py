"""TFLite's back end of the pipeline."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path

from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.backend import Candidate
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.recipe import RecipeFile
from edgeq.quantizer.tflite.describe import describe, weight_counts
from edgeq.quantizer.tflite.float_graph import TFLiteGraph
from edgeq.quantizer.tflite.model import TFLiteModel, read_runnable
from edgeq.quantizer.tflite.plan import TFLitePlanner
from edgeq.quantizer.tflite.traits import TRAITS
from edgeq.runtime.cpu_profile import CpuProfile
from edgeq.runtime.interpreter import runtime_version
from edgeq.spec import Spec


class TFLiteBackend(GraphBackend):
    recipe_keys = (*GraphBackend.recipe_keys, "pointwise_as_dense", "fold", "ranges", "io")
    spare_bytes_per_channel = 16

    @staticmethod
    def open(path: Path) -> TFLiteModel:
        return TFLiteModel(read_runnable(path), path)

    @staticmethod
    def describe(path: Path) -> Description:
        return describe(read_model(path), path.stat().st_size)

    @staticmethod
    def cpu_profile(folder: str | None) -> CpuProfile:
        return CpuProfile(folder, runtime_version(), TRAITS)

    @cached_property
    def graph(self) -> TFLiteGraph:
        assert isinstance(self.unquantized, TFLiteModel)
        return TFLiteGraph.of(self.unquantized, self.context.passes)

    def planner(self, spec: Spec, rules: RecipeFile) -> TFLitePlanner:
        return TFLitePlanner(self, spec, rules)

    def weight_counts(self, candidate: Candidate) -> Counter[str]:
        assert isinstance(candidate.model, TFLiteModel)
        counts = weight_counts(candidate.model.parsed)
        if not counts:  # all are too small to tell apart
            for name, layer in candidate.recipe.plan.items():
                counts[layer.weights] += self.layers[name].weights
        return counts
