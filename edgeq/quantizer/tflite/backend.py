"""TFLite's back end of the pipeline."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from edgeq.formats.samples import Samples
from edgeq.formats.tflite.graph import Operator
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.backend import Variant, shares
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import Activations, GraphBackend
from edgeq.quantizer.layer import LayerInfo
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.describe import describe, weight_counts
from edgeq.quantizer.tflite.graph.observe import Context
from edgeq.quantizer.tflite.graph.operators import ROWS, stored_weights
from edgeq.quantizer.tflite.graph.weights import has_weights, matrix_shape, weights_of
from edgeq.quantizer.tflite.layer_times import extra_float_ms
from edgeq.quantizer.tflite.lowering.support import is_table_lookup
from edgeq.quantizer.tflite.model import TFLiteModel, read_runnable
from edgeq.quantizer.tflite.tuning import TuningPlanner
from edgeq.spec import Spec


def _layer_info(operator: Operator) -> LayerInfo:
    constants = sum(tensor.size for tensor in operator.operands if tensor.data is not None)
    if has_weights(operator):
        return LayerInfo(operator.label, weights_of(operator).size, matrix_shape(operator)[0], constants)
    if stored := list(stored_weights(operator).values()):
        channels = stored[0].shape[ROWS[operator.kind].axis]
        return LayerInfo(operator.label, sum(tensor.size for tensor in stored), channels, constants)
    if is_table_lookup(operator):
        return LayerInfo(operator.label, operator.operands[0].size, 0, constants, is_table=True)
    return LayerInfo(operator.label, constants=constants)


class TFLiteBackend(GraphBackend):
    source: TFLiteModel
    spare_bytes_per_channel = 16

    def prepare(self, model: TFLiteModel) -> None:
        context = Context(model.parsed, self.request.threads, self.progress)
        self.builder = ModelBuilder(context, self.samples, self.request)
        self.builder.trust = self.trust
        self.builder.is_saturated = bool(self.reference.unsquashed)
        self.builder.is_classifier = self.reference.judge.main.name == "classes"
        self.layers = {operator.name: _layer_info(operator) for operator in self.builder.whole.operators}

    def forget_samples(self) -> None:
        self.builder.use_samples(self.samples, self.trust)

    @staticmethod
    def open(path: Path) -> TFLiteModel:
        return TFLiteModel(read_runnable(path), path)

    @staticmethod
    def describe(path: Path) -> Description:
        return describe(read_model(path), path.stat().st_size)

    def planner(self, spec: Spec, rules: RecipeFile) -> TuningPlanner:
        return TuningPlanner(self, self.builder, spec, rules)

    def float_model(self) -> TFLiteModel:
        return TFLiteModel(self.builder.signatures.separated(self.builder.graph, {}))

    def draft(self, recipe: Recipe) -> TFLiteModel:
        return TFLiteModel(self.builder.draft(recipe))

    def build(self, recipe: Recipe, trial_samples: Samples | None = None) -> TFLiteModel:
        if trial_samples is not None:
            return TFLiteModel(self.builder.build(recipe, trial_samples, widen=True))
        if not any(layer.is_compensated for layer in recipe.plan.values()):
            return self.draft(recipe)
        self.reference.rows_of(self.draft(recipe), 1)  # an abort is survived here, but not while rounding
        return TFLiteModel(self.builder.build(recipe))

    def activations(self, recipe: Recipe, name: str) -> Activations | None:
        tensor = next(op for op in self.builder.whole.operators if op.name == name).outputs[0]
        if tensor not in self.builder.observed:
            return None
        statistics, layer = self.builder.histogram(recipe, tensor), recipe.plan[name]
        clip = self.builder.clip(recipe, tensor, layer) if layer.is_static else (None, None)
        return Activations(statistics, *clip)

    def extra_float_ms(self, recipe: Recipe, names: Iterable[str]) -> dict[str, float]:
        return extra_float_ms(self.builder, recipe, names)

    def weight_shares(self, variant: Variant) -> dict[str, float]:
        assert isinstance(variant.model, TFLiteModel)
        return shares(weight_counts(variant.model.parsed)) or super().weight_shares(variant)

    def forget(self) -> None:
        self.builder.forget()
