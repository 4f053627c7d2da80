"""Rewrites that are faster on one CPU and slower on another, chosen by timing them here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from edgeq.formats.tflite.writer import serialise
from edgeq.quantize import guards
from edgeq.quantize.plan import Planner
from edgeq.quantize.recipe import Recipe
from edgeq.quantize.weights import weighted
from edgeq.runtime.interpreter import ModelRefused

# Each rewrite is also the more accurate form, so it is dropped only if it is clearly slower.
CLEARLY_FASTER = 0.96

Rewrite = Callable[[Recipe], Recipe]


def _candidates(planner: Planner, recipe: Recipe) -> Iterator[Rewrite]:
    graph, strict = planner.bench.graph, planner.bench.request.strict
    if strict:
        return  # an accelerator's speed cannot be timed on the CPU
    if "pointwise_as_dense" not in planner.file.settings and planner.can_use_dense(recipe):
        yield lambda recipe: replace(recipe, pointwise_as_dense=True)
    if recipe.io in (None, "float32") and recipe.ranges != "source":
        stems = [(op, "a first layer on so few channels runs faster in float") for op in guards.stems(graph)]
        yield lambda recipe: planner.without_islands(
            planner.changed(recipe, stems, weights="int8", activations="float")
        )
    depthwise = [
        (operator, "XNNPACK runs a depthwise layer in float, but not in dynamic range")
        for operator in weighted(graph)
        if operator.kind == "DEPTHWISE_CONV_2D" and recipe.plan[operator.name].activations == "dynamic"
    ]
    yield lambda recipe: planner.changed(recipe, depthwise, activations="float")


def tuned(planner: Planner, recipe: Recipe) -> Recipe:
    if planner.precision == "fp16":
        return recipe
    bench = planner.bench
    rewrites = [rewrite for rewrite in _candidates(planner, recipe) if rewrite(recipe) != recipe]

    def applied(without: list[Rewrite]) -> Recipe:
        result = recipe
        for rewrite in rewrites:
            result = result if rewrite in without else rewrite(result)
        return result

    if not rewrites:
        return recipe
    bench.context.progress("timing rewrites", 0, 0)
    drafts = [serialise(bench.draft(applied(without))) for without in ([], *([one] for one in rewrites))]
    try:
        with_all, *without_one = (
            timing.latency_ms for timing in bench.reference.time(drafts, bench.effort.timing_s)
        )
    except ModelRefused:
        return recipe
    return applied(
        [one for one, ms in zip(rewrites, without_one, strict=True) if ms < CLEARLY_FASTER * with_all]
    )
