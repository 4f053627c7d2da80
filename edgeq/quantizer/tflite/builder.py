"""One model and its samples, observed once, from which any recipe can be built."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.formats.samples.mirrored import with_mirror_images
from edgeq.formats.tflite.graph import Graph, Model, Operator, Tensor
from edgeq.kernels import calibrators
from edgeq.kernels.calibrators import Range, Target
from edgeq.kernels.statistics import Statistics
from edgeq.quantizer.efforts import effort_of
from edgeq.quantizer.layer import ACTIVATION_BITS, FLOAT_LAYER, IN_A_CALL, Layer
from edgeq.quantizer.optional import OptionalPasses
from edgeq.quantizer.recipe import EQUALISED_ON_SAMPLES, Recipe
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.describe import stored_precision
from edgeq.quantizer.tflite.graph.downstream import useful_range
from edgeq.quantizer.tflite.graph.equalise import equalise
from edgeq.quantizer.tflite.graph.observe import Channels, Context, observe_channels, observe_histograms
from edgeq.quantizer.tflite.graph.operators import RELU6, fused_activation
from edgeq.quantizer.tflite.graph.restore import representable_range, restore_float
from edgeq.quantizer.tflite.graph.rewrites import REWRITES
from edgeq.quantizer.tflite.graph.subgraphs import Signatures
from edgeq.quantizer.tflite.graph.weights import Rounded, data_of, shares_weights, weighted
from edgeq.quantizer.tflite.lowering.folding import with_pixels_folded
from edgeq.quantizer.tflite.lowering.grids import Form, assign_grids, form_for
from edgeq.quantizer.tflite.lowering.lower import Lowering, lower
from edgeq.quantizer.tflite.lowering.ports import with_ports
from edgeq.quantizer.tflite.lowering.rounding import round_alone
from edgeq.quantizer.tflite.lowering.selftest import SelfTest
from edgeq.quantizer.tflite.lowering.sequential import Budget, enough_samples, round_in_order
from edgeq.quantizer.tflite.lowering.storage import with_source_storage
from edgeq.quantizer.tflite.lowering.support import supported, without_calibration
from edgeq.quantizer.tflite.lowering.unit_scales import with_unit_scales

HELD_BYTES = 320_000_000  # of activations between layers, when no memory limit says otherwise
HELD_SHARE = 0.2  # of a memory limit
FEW_VALUES, FEW_VALUES_ROOM = 20_000, 5.0
INT16_HEADROOM = 2.0  # one of sixteen bits buys room for inputs larger than any sample
NO_SAMPLES = "there are no samples for its signature"


@dataclass(frozen=True, eq=False)
class Equalised:
    """The float graph after one kind of equalisation, and what has been learned about it so far."""

    kind: str
    graph: Graph
    factors: dict[Tensor, np.typing.NDArray[np.float32]]
    histograms: dict[Tensor, Statistics] = field(default_factory=dict)
    clips: dict[tuple[Tensor, str, Target], tuple[str, Range]] = field(default_factory=dict)
    rounded: dict[tuple[object, ...], Rounded] = field(default_factory=dict)


class ModelBuilder:
    def __init__(self, context: Context, samples: Samples, request: Request) -> None:
        self.context, self.samples, self.request = context, samples, request
        self.effort, self.has_samples = effort_of(request), not samples.made_up
        self.trust = 1.0  # from 0 to 1: how far what the samples show holds for other inputs
        self.is_saturated = False  # the samples never take the source's output off its flat end
        self.is_classifier = False  # its pooling averages much of the early layers' noise away
        self.selftest = SelfTest(request.cache_dir)
        self.passes = OptionalPasses()
        self.signatures = Signatures(context.model)
        self.source_grids: dict[Tensor, Tensor] = {}
        self._stored_as: dict[Tensor, Tensor] = {}
        self._is_float16 = stored_precision(context.model) == "fp16"
        self.graph = self._in_float(self.signatures.joined)
        self.called = {index: self._in_float(context.model.graphs[index]) for index in self.signatures.called}
        inner = tuple(operator for graph in self.called.values() for operator in graph.operators)
        self.whole = self.graph.with_operators((*self.graph.operators, *inner))  # to plan on; it cannot run
        self._unobserved = dict.fromkeys(inner, IN_A_CALL) | dict.fromkeys(
            self._without_samples(), NO_SAMPLES
        )
        self._equalised: Equalised | None = None

    def _in_float(self, graph: Graph) -> Graph:
        restored = restore_float(graph)
        self.source_grids |= restored.source_grids
        self._stored_as |= restored.stored_as
        graph = restored.graph
        for rewrite in REWRITES:
            with self.passes.trying(rewrite.__name__):
                graph = rewrite(graph)
        return graph

    def _without_samples(self) -> Iterator[Operator]:
        made_up = {self.graph.inputs[position] for position in self.samples.made_up_inputs}
        for operator in self.graph.operators:
            if not made_up.isdisjoint(operator.operands):
                made_up.update(operator.outputs)
                yield operator

    def use_samples(self, samples: Samples, trust: float) -> None:
        vars(self).pop("observed", None)
        self.samples, self.trust, self._equalised = samples, trust, None

    @cached_property
    def observed(self) -> dict[Tensor, Channels]:
        return observe_channels(self.context, self.graph, self.samples, self.effort.stops_early)

    def supported(self, operator: Operator, layer: Layer) -> Layer:
        if why := self._unobserved.get(operator):
            layer = without_calibration(operator, layer, why)
        return supported(self.whole, operator, layer, self.selftest, self.has_samples)

    def equalised(self, kind: str) -> Equalised:
        if self._equalised is None or self._equalised.kind != kind:
            self._equalised = None  # it holds a copy of the weights, so only one is kept
            observed = self.observed if kind in EQUALISED_ON_SAMPLES else None
            bits = 4 if kind == "int4" else 8
            self._equalised = Equalised(kind, self.graph, {})
            if kind != "none":
                with self.passes.trying("equalise"):
                    self._equalised = Equalised(kind, *equalise(self.graph, observed, bits, self.trust))
            self.context.model.release_pages()
        return self._equalised

    def forget(self) -> None:
        """Free the working copy of the weights, once nothing more is to be built."""
        self._equalised = None

    def channels(self, recipe: Recipe, tensor: Tensor) -> Channels | None:
        found, factors = self.observed.get(tensor), self.equalised(recipe.equalise).factors.get(tensor)
        return found if found is None or factors is None else found.times(factors)

    def histogram(self, recipe: Recipe, tensor: Tensor) -> Statistics:
        equalised = self.equalised(recipe.equalise)
        if not equalised.histograms:
            samples = self.samples.first(self.effort.histogram_samples)
            equalised.histograms.update(observe_histograms(self.context, equalised.graph, samples))
            for known, statistics in equalised.histograms.items():
                # The extremes come from all of the samples, the histogram from fewer.
                statistics.update(np.array(self.extremes(recipe, known)), weight=1e-6)
        return equalised.histograms[tensor]

    def clip(self, recipe: Recipe, tensor: Tensor, layer: Layer) -> tuple[str, Range]:
        """A tensor's range, and what chose it."""
        if (own := self._own_grid(recipe, tensor)) is not None:
            return "source", representable_range(own)
        if layer.calibrator == "downstream":
            return "downstream", self._widened(tensor, self.useful_range(recipe, tensor))
        if layer.calibrator == "minmax" or (
            layer.activations == "int16" and layer.calibrator in ("auto", "peaks")
        ):
            room = INT16_HEADROOM if layer.activations == "int16" else 1
            return "minmax", self._widened(tensor, self.extremes(recipe, tensor), room)
        target = Target(ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric", recipe.percentile)
        clips, key = self.equalised(recipe.equalise).clips, (tensor, layer.calibrator, target)
        if key not in clips and layer.calibrator == "peaks":
            clips[key] = "peaks", self._widened(tensor, self._clip_by_peaks(recipe, tensor, target))
        elif key not in clips:
            statistics = self.histogram(recipe, tensor)
            if layer.calibrator == "auto":
                name, span = calibrators.choose(statistics, target)
                clips[key] = name, self._widened(tensor, span)
            else:
                clips[key] = layer.calibrator, calibrators.CALIBRATORS[layer.calibrator](statistics, target)
        return clips[key]

    def _clip_by_peaks(self, recipe: Recipe, tensor: Tensor, target: Target) -> Range:
        channels, factors = self.observed[tensor], self.equalised(recipe.equalise).factors.get(tensor, 1)
        if not channels.peaks:
            return self.extremes(recipe, tensor)
        peaks = np.nan_to_num(np.array(channels.peaks) * factors)
        return calibrators.by_peaks(peaks, channels.count, target)

    def useful_range(self, recipe: Recipe, tensor: Tensor) -> Range:
        return useful_range(self.graph, tensor, partial(self.extremes, recipe))

    def _widened(self, tensor: Tensor, span: Range, room: float = 1.0) -> Range:
        """The fewer values a range was taken from, the sooner a new input leaves it."""
        seen = max(self.observed[tensor].count, 1)
        for_few = 1 + min(FEW_VALUES_ROOM / seen**0.5, 1) * (seen < FEW_VALUES)
        writer = self.graph.producers.get(tensor)
        is_bounded = writer is not None and fused_activation(writer) == RELU6
        room *= for_few if is_bounded else max(for_few, calibrators.headroom(tensor.shape, self.trust))
        return span[0] * room, span[1] * room

    def extremes(self, recipe: Recipe, tensor: Tensor) -> Range:
        channels = self.channels(recipe, tensor)
        assert channels is not None
        low, high = np.nan_to_num(np.array(channels.range, np.float32)).tolist()
        return low, high

    def _own_grid(self, recipe: Recipe, tensor: Tensor) -> Tensor | None:
        """The source's grid, where the recipe asks for it or a port already fixes it."""
        own, before = self.source_grids.get(tensor), self.graph.producers.get(tensor)
        fixed = own in self.graph.outputs or (before is not None and before.kind == "DEQUANTIZE")
        unscaled = tensor not in self.equalised(recipe.equalise).factors
        return own if fixed or (recipe.ranges == "source" and unscaled) else None

    def _round_alone(self, recipe: Recipe, operator: Operator, layer: Layer) -> Rounded:
        method = "mse" if layer.is_compensated and layer.weights == "int4" else layer.method
        layer = Layer(
            layer.weights,
            "float",
            layer.granularity,
            layer.group_size,
            "nearest" if method in ("gptq", "learned") else method,
        )
        cache, key = self.equalised(recipe.equalise).rounded, (operator.name, layer, recipe.correct_bias)
        if key not in cache:
            informed = recipe.correct_bias or (layer.method != "nearest" and self.has_samples)
            informed &= operator not in self._unobserved and not shares_weights(self.whole, operator)
            channels = self.channels(recipe, data_of(operator)) if informed else None
            cache[key] = round_alone(operator, layer, channels, recipe.correct_bias)
        return cache[key]

    def lowering(self, recipe: Recipe, part: Graph | None = None) -> Lowering:
        """With each layer's weights rounded on their own, which takes little time."""
        graph = part or self.equalised(recipe.equalise).graph
        wirings = assign_grids(
            graph, recipe.plan, lambda tensor, layer: self.clip(recipe, tensor, layer)[1], self.is_saturated
        )
        operators = [op for each in (graph, *self.called.values()) for op in weighted(each)]
        layers = {operator: recipe.plan.get(operator.name, FLOAT_LAYER) for operator in operators}
        rounded = {
            op.name: self._round_alone(recipe, op, layer)
            for op, layer in layers.items()
            if layer.has_integer_weights
        }
        return Lowering(recipe.plan, wirings, rounded, recipe.pointwise_as_dense)

    def draft(self, recipe: Recipe, widen: bool = False) -> Model:
        """As large and as fast as the real build, and less accurate."""
        return self._model(recipe, replace(self.lowering(recipe), widen=widen))

    def opening(self, recipe: Recipe, operators: int) -> Model:
        """A draft of the first operators alone, for timing."""
        whole = self.equalised(recipe.equalise).graph
        kept = whole.operators[:operators]
        read = {tensor for operator in kept for tensor in operator.operands}
        part = Graph(kept, whole.inputs, tuple(t for op in kept for t in op.outputs if t not in read))
        lowered = lower(part, self.lowering(recipe, part))
        return self.context.model.scratch(with_pixels_folded(lowered, recipe.fold))

    def build(self, recipe: Recipe, samples: Samples | None = None, widen: bool = False) -> Model:
        lowering, effort, limit = self.lowering(recipe), self.effort, self.request.memory_bytes
        held_bytes = min(int(limit * HELD_SHARE), HELD_BYTES) if limit else HELD_BYTES
        samples = self.samples if samples is None else samples
        if effort.mirrors_pictures and any(layer.method == "learned" for layer in recipe.plan.values()):
            samples = with_mirror_images(samples, tuple(self.signatures.inputs.values()))
        samples = samples.first(effort.rounding_samples)
        has_4_bits = any(layer.weights == "int4" for layer in recipe.plan.values())
        is_sequence = self.graph.has_state or bool(samples.carried)  # its first steps are no fair draw
        is_brief = effort.stops_early and self.is_classifier and not has_4_bits and not is_sequence
        if effort.stops_early:
            samples = samples.first(enough_samples(self.graph, recipe.plan, is_brief))
        budget = Budget(
            effort, held_bytes, is_lean=self.request.shortcuts, is_brief=is_brief, trust=self.trust
        )
        graph = self.equalised(recipe.equalise).graph
        rounded = lowering.rounded
        with self.passes.trying("compensated rounding"):
            rounded = round_in_order(self.context, graph, lowering, samples, budget, recipe.correct_bias)
        return self._model(recipe, replace(lowering, rounded=rounded, widen=widen))

    def _model(self, recipe: Recipe, lowering: Lowering) -> Model:
        graph = self.equalised(recipe.equalise).graph
        if recipe.io:
            forms: dict[Tensor | None, Form] = {}
            for operator in graph.operators:
                if (wiring := lowering.wirings.get(operator.name)) and wiring.output.type == "int8":
                    forms |= {operator.input(n): form for n, form in wiring.inputs.items()}
                    forms |= dict.fromkeys(operator.outputs, wiring.output)

            def form_of(tensor: Tensor) -> Form | None:
                if tensor in forms or tensor not in self.observed:
                    return forms.get(tensor)
                return form_for(self.clip(recipe, tensor, Layer(activations="int8"))[1], "int8")

            graph = with_ports(graph, recipe.io, form_of)

        def lowered(graph: Graph) -> Graph:
            graph = with_pixels_folded(with_unit_scales(lower(graph, lowering)), recipe.fold)
            return with_source_storage(graph, self._stored_as, self._is_float16)

        called = {index: lowered(each) for index, each in self.called.items()}
        return self.signatures.separated(lowered(graph), called)
