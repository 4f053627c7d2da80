"""Choices that only running the model can make: the better ranges, and rewrites that suit this CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from edgeq.card import CLEARLY_FASTER, WORST_DIVERGENCE
from edgeq.formats.tflite.graph import Graph, Model, Operator
from edgeq.progress import Progress
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.sensitivity import MOST_PROBE_SAMPLES
from edgeq.quantizer.tflite import guards
from edgeq.quantizer.tflite.graph.weights import is_pointwise, weighted
from edgeq.quantizer.tflite.model import TFLiteModel
from edgeq.quantizer.tflite.plan import TFLitePlanner
from edgeq.quantizer.verify import Reference
from edgeq.runtime.interpreter import ModelRefused

# Integer kernels take 8 or more channels at once, and end each output with a costly rescaling.
COLOUR_CHANNELS, THIN_CHANNELS = 3, 16


@dataclass(frozen=True)
class Rewrite:
    apply: Callable[[Recipe], Recipe]
    usual: bool = True  # kept unless it is clearly slower; any other must be clearly faster


def _in_float(
    planner: TFLitePlanner, operators: list[Operator], why: str, **changes: str
) -> Callable[[Recipe], Recipe]:
    reasons = [(operator, why) for operator in operators]
    return lambda recipe: planner.tidied(
        planner.changed_operators(recipe, reasons, activations="float", **changes)
    )


def _for_kleidiai(planner: TFLitePlanner, recipe: Recipe) -> Recipe:
    """Arm's fastest 4-bit kernels take dense layers that scale their input at run time, by channel."""
    dense = (op for op in weighted(planner.builder.whole) if op.kind == "FULLY_CONNECTED" or is_pointwise(op))
    why = "4-bit dense layers run faster here when they scale their input at run time"
    reasons = [(operator, why) for operator in dense if recipe.plan[operator.name].weights == "int4"]
    changed = planner.changed_operators(recipe, reasons, activations="dynamic", granularity="channel")
    return recipe if changed == recipe else planner.tidied(replace(changed, pointwise_as_dense=True))


def _candidates(planner: TFLitePlanner, recipe: Recipe) -> Iterator[Rewrite]:
    graph = planner.builder.graph
    if "pointwise_as_dense" not in planner.rules.settings and planner.can_use_dense(recipe):
        yield Rewrite(lambda recipe: replace(recipe, pointwise_as_dense=True))
    if recipe.io in (None, "float32") and recipe.ranges != "source" and planner.precision != "int16":
        why = "first layers on so few channels run faster in float here"
        stem, thin = (guards.first_layers(graph, most) for most in (COLOUR_CHANNELS, THIN_CHANNELS))
        yield Rewrite(_in_float(planner, stem, why, weights="int8"))
        if thin != stem and recipe.effort != "fast":
            yield Rewrite(_in_float(planner, thin, why, weights="int8"), usual=False)
    if "pointwise_as_dense" not in planner.rules.settings and planner.can_use_dense(
        _for_kleidiai(planner, recipe)
    ):
        yield Rewrite(partial(_for_kleidiai, planner), usual=False)
    dynamic = (op for op in weighted(planner.builder.whole) if recipe.plan[op.name].activations == "dynamic")
    depthwise = [operator for operator in dynamic if operator.kind == "DEPTHWISE_CONV_2D"]
    yield Rewrite(
        _in_float(planner, depthwise, "XNNPACK runs a depthwise layer in float, but not in dynamic range")
    )


def _opening_length(graph: Graph, usual: Recipe, others: list[Recipe]) -> int:
    """Enough operators to hold a layer that each rewrite changes, and the layer that reads it."""

    def differs(operator: Operator, other: Recipe) -> bool:
        dense = other.pointwise_as_dense != usual.pointwise_as_dense and is_pointwise(operator)
        layer = usual.plan[operator.name]
        return (dense and layer.activations != "float") or other.plan[operator.name] != layer

    layers = weighted(graph)
    firsts = (next((n for n, op in enumerate(layers) if differs(op, other)), 0) for other in others)
    reader = max(firsts) + 1
    return graph.operators.index(layers[reader]) + 1 if reader < len(layers) else len(graph.operators)


def _with_faster_rewrites(planner: TFLitePlanner, recipe: Recipe) -> Recipe:
    builder = planner.builder
    # A strict model is for an accelerator, whose speed the CPU says nothing about.
    if planner.precision == "fp16" or planner.spec.strict:
        return recipe
    rewrites = [rewrite for rewrite in _candidates(planner, recipe) if rewrite.apply(recipe) != recipe]
    if not rewrites:
        return recipe

    def applied(flipped: list[Rewrite]) -> Recipe:
        result = recipe
        for rewrite in rewrites:
            result = rewrite.apply(result) if rewrite.usual != (rewrite in flipped) else result
        return result

    planner.backend.progress(Progress("timing rewrites"))
    usual, *others = (applied(flipped) for flipped in ([], *([one] for one in rewrites)))
    draft: Callable[[Recipe], Model] = builder.draft
    if recipe.effort == "fast":
        draft = partial(builder.opening, operators=_opening_length(builder.graph, usual, others))
    drafts = [TFLiteModel(draft(each)) for each in (usual, *others)]
    try:
        timings = planner.backend.reference.time(drafts, builder.effort.timing_s)
    except ModelRefused:
        return recipe
    usual_ms, *flipped_ms = (min(t.latency_ms, t.cpu_ms) for t in timings)  # other work inflates only one
    return applied(
        [one for one, ms in zip(rewrites, flipped_ms, strict=True) if ms < CLEARLY_FASTER * usual_ms]
    )


def _with_better_ranges(planner: TFLitePlanner, recipe: Recipe) -> Recipe:
    """A model trained for its ranges may rely on their clipping, which calibration cannot see."""
    builder = planner.builder
    inner = len(builder.source_grids) > len(builder.graph.inputs) + len(builder.graph.outputs)
    if not inner or not planner.default.is_static or {"ranges", "equalise"} & set(planner.rules.settings):
        return recipe
    samples = builder.samples.first(MOST_PROBE_SAMPLES)
    reference = Reference(planner.backend.source, samples, planner.request)

    def divergence(option: Recipe) -> float:
        try:
            return reference.quality_of(TFLiteModel(builder.draft(option, widen=True))).divergence
        except ModelRefused:
            return WORST_DIVERGENCE

    own = replace(recipe, ranges="source", equalise="none")
    if (planner.default.weights, planner.default.activations) == ("int8", "int8"):
        # Plain rounding gives the weights their old codes back, so the source's arithmetic is repeated.
        were_integer = [
            (op, "") for op in builder.graph.operators if set(op.outputs) <= builder.source_grids.keys()
        ]
        own = planner.changed_operators(
            replace(own, correct_bias=False), were_integer, activations="int8", method="nearest"
        )
    return min(own, recipe, key=divergence)


class TuningPlanner(TFLitePlanner):
    def tuned(self, recipe: Recipe) -> Recipe:
        for name, choose in (
            ("the source's ranges", _with_better_ranges),
            ("rewrites", _with_faster_rewrites),
        ):
            with self.builder.passes.trying(name):
                recipe = choose(self, recipe)
        return recipe
