"""Choices that only running the model can make: the better ranges, and rewrites that suit this CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from edgeq.card import CLEARLY_FASTER, WORST_DIVERGENCE
from edgeq.formats.tflite.graph import Graph, Operator
from edgeq.progress import Progress
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.sensitivity import MOST_PROBE_SAMPLES
from edgeq.quantizer.tflite import guards
from edgeq.quantizer.tflite.graph.weights import is_pointwise, weighted
from edgeq.quantizer.tflite.lowering.folding import FOLDED_KINDS, is_thin
from edgeq.quantizer.tflite.model import TFLiteModel
from edgeq.quantizer.tflite.plan import TFLitePlanner
from edgeq.runtime.interpreter import ModelRefused

# Integer kernels take 8 or more channels at once, and end each output with a costly rescaling.
COLOUR_CHANNELS, THIN_CHANNELS = 3, 16
OPENINGS_IN_A_MODEL = 3  # by time, so a gain there must be that much larger to show in the whole
OPENING_S = EFFORT["fast"].timing_s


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


def _length_through(graph: Graph, layers: list[Operator]) -> int:
    """Enough operators to hold these layers, and the layer after the last of them."""
    every = weighted(graph)
    reader = max(map(every.index, layers), default=0) + 1
    return graph.operators.index(every[reader]) + 1 if reader < len(every) else len(graph.operators)


def _opening_length(graph: Graph, usual: Recipe, others: list[Recipe]) -> int:
    """It holds the first layer that each rewrite changes, and all that are changed among the thin ones."""

    def differs(operator: Operator, other: Recipe) -> bool:
        dense = other.pointwise_as_dense != usual.pointwise_as_dense and is_pointwise(operator)
        layer = usual.plan[operator.name]
        return (dense and layer.activations != "float") or other.plan[operator.name] != layer

    thin, needed = guards.first_layers(graph, THIN_CHANNELS), []
    for other in others:
        changed = [operator for operator in weighted(graph) if differs(operator, other)]
        needed += changed if set(changed) <= set(thin) else changed[:1]
    return _length_through(graph, needed)


def _milliseconds(planner: TFLitePlanner, recipes: list[Recipe], operators: int | None) -> list[float]:
    """Of each recipe's draft, or only of its first `operators`."""
    builder = planner.builder
    planner.backend.progress(Progress("timing rewrites"))
    drafts = [builder.opening(each, operators) if operators else builder.draft(each) for each in recipes]
    seconds = OPENING_S if operators else builder.effort.timing_s
    timings = planner.backend.reference.time([TFLiteModel(draft) for draft in drafts], seconds)
    return [min(timing.latency_ms, timing.cpu_ms) for timing in timings]  # other work inflates only one


def _with_faster_fold(planner: TFLitePlanner, recipe: Recipe) -> Recipe:
    rules, graph = planner.rules, planner.builder.graph
    if "fold" in rules.settings or rules.is_saved or planner.spec.strict:
        return recipe
    # Other tasks lose more by an int8 first layer, and their applications more often resize the input.
    if not planner.builder.is_classifier:
        return recipe
    thin = [op for op in weighted(graph) if is_thin(op) and recipe.plan[op.name].activations == "int8"]
    first_of_kind = {operator.kind: operator for operator in reversed(thin)}
    folds = [fold for fold, kinds in FOLDED_KINDS.items() if kinds[-1] in first_of_kind]
    if not folds:
        return recipe
    options = [replace(recipe, fold=fold) for fold in ("none", *folds)]
    # Small layers may later be raised from 4 bits to 8, and only those of 8 bits are folded.
    at_8_bits = [
        planner.changed_operators(each, ((op, "") for op in thin), weights="int8") for each in options
    ]
    try:
        times_ms = _milliseconds(planner, at_8_bits, _length_through(graph, list(first_of_kind.values())))
    except ModelRefused:
        return recipe
    best = 0
    for position, ms in enumerate(times_ms):
        if ms < CLEARLY_FASTER * times_ms[best]:
            best = position
    return options[best]


def _with_faster_rewrites(planner: TFLitePlanner, recipe: Recipe) -> Recipe:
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

    usual, *others = (applied(flipped) for flipped in ([], *([one] for one in rewrites)))
    # At int8 the rewrites make their difference in the first layers.
    is_brief = recipe.effort == "fast" or (planner.builder.effort.stops_early and planner.precision == "int8")
    operators = _opening_length(planner.builder.graph, usual, others) if is_brief else None
    try:
        usual_ms, *flipped_ms = _milliseconds(planner, [usual, *others], operators)
    except ModelRefused:
        return recipe
    limit_ms = usual_ms * CLEARLY_FASTER ** (OPENINGS_IN_A_MODEL if operators else 1)
    return applied([one for one, ms in zip(rewrites, flipped_ms, strict=True) if ms < limit_ms])


def _with_better_ranges(planner: TFLitePlanner, recipe: Recipe) -> Recipe:
    """A model trained for its ranges may rely on their clipping, which calibration cannot see."""
    builder = planner.builder
    inner = len(builder.source_grids) > len(builder.graph.inputs) + len(builder.graph.outputs)
    if not inner or not planner.default.is_static or {"ranges", "equalise"} & set(planner.rules.settings):
        return recipe
    reference = planner.backend.calibration_reference(planner.backend.source, MOST_PROBE_SAMPLES)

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
            ("folding", _with_faster_fold),
            ("rewrites", _with_faster_rewrites),
        ):
            with self.builder.passes.trying(name):
                recipe = choose(self, recipe)
        return recipe
