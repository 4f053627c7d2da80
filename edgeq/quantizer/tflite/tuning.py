"""Rewrites that are faster on one CPU and slower on another, chosen by timing them here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from edgeq.formats.tflite.graph import Graph, Model, Operator
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.tflite import guards
from edgeq.quantizer.tflite.graph.weights import is_pointwise, weighted
from edgeq.quantizer.tflite.plan import Planner
from edgeq.runtime.interpreter import ModelRefused

CLEARLY_FASTER = 0.97  # a smaller gap may be noise
# Integer kernels take 8 or more channels at once, and end each output with a costly rescaling.
COLOUR_CHANNELS, THIN_CHANNELS = 3, 16


@dataclass(frozen=True)
class Rewrite:
    apply: Callable[[Recipe], Recipe]
    usual: bool = True  # kept unless it is clearly slower; any other must be clearly faster


def _in_float(
    planner: Planner, operators: list[Operator], why: str, **changes: str
) -> Callable[[Recipe], Recipe]:
    reasons = [(operator, why) for operator in operators]
    return lambda recipe: planner.without_islands(
        planner.changed(recipe, reasons, activations="float", **changes)
    )


def _candidates(planner: Planner, recipe: Recipe) -> Iterator[Rewrite]:
    graph = planner.bench.graph
    if "pointwise_as_dense" not in planner.file.settings and planner.can_use_dense(recipe):
        yield Rewrite(lambda recipe: replace(recipe, pointwise_as_dense=True))
    if recipe.io in (None, "float32") and recipe.ranges != "source" and planner.precision != "int16":
        why = "first layers on so few channels run faster in float here"
        stem, thin = (guards.first_layers(graph, most) for most in (COLOUR_CHANNELS, THIN_CHANNELS))
        yield Rewrite(_in_float(planner, stem, why, weights="int8"))
        if thin != stem and recipe.effort != "fast":
            yield Rewrite(_in_float(planner, thin, why, weights="int8"), usual=False)
    dynamic = (op for op in weighted(graph) if recipe.plan[op.name].activations == "dynamic")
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


def tuned(planner: Planner, recipe: Recipe) -> Recipe:
    bench = planner.bench
    # A strict model is for an accelerator, whose speed the CPU says nothing about.
    if planner.precision == "fp16" or bench.request.strict:
        return recipe
    rewrites = [rewrite for rewrite in _candidates(planner, recipe) if rewrite.apply(recipe) != recipe]
    if not rewrites:
        return recipe

    def applied(flipped: list[Rewrite]) -> Recipe:
        result = recipe
        for rewrite in rewrites:
            result = rewrite.apply(result) if rewrite.usual != (rewrite in flipped) else result
        return result

    bench.context.progress("timing rewrites", 0, 0)
    usual, *others = (applied(flipped) for flipped in ([], *([one] for one in rewrites)))
    draft: Callable[[Recipe], Model] = bench.draft
    if recipe.effort == "fast":
        draft = partial(bench.opening, operators=_opening_length(bench.graph, usual, others))
    drafts = [serialise(draft(each)) for each in (usual, *others)]
    try:
        timings = bench.reference.time(drafts, bench.effort.timing_s)
    except ModelRefused:
        return recipe
    usual_ms, *flipped_ms = (min(t.latency_ms, t.cpu_ms) for t in timings)  # other work inflates only one
    return applied(
        [one for one, ms in zip(rewrites, flipped_ms, strict=True) if ms < CLEARLY_FASTER * usual_ms]
    )
