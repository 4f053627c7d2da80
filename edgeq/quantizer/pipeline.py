"""From a precision to a verified variant: plan, tune, search, build, verify, and raise if need be."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgeq.errors import TargetError
from edgeq.formats.tflite.writer import serialise
from edgeq.quality.judge import WORST_DIVERGENCE, Quality
from edgeq.quantizer import search, sensitivity
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.tflite.graph.weights import weighted
from edgeq.quantizer.tflite.plan import Planner
from edgeq.quantizer.tflite.tuning import tuned
from edgeq.quantizer.verify import Reference
from edgeq.runtime.interpreter import ModelRefused

MOST_RAISES = 6
FLOOR_REASON = "raised to hold the quality floor"
REFUSAL_REASON = "raised because the runtime refused the model as first planned"


@dataclass(frozen=True, eq=False)
class Variant:
    recipe: Recipe
    content: bytes
    quality: Quality
    refusal: str = ""  # why the runtime would not run it


def _verified(planner: Planner, recipe: Recipe) -> Variant:
    bench = planner.bench
    try:
        model = bench.draft(recipe)
        if any(layer.is_compensated for layer in recipe.plan.values()):
            bench.reference.outputs_of(model, count=1)  # an abort is survived here, but not while rounding
            model = bench.build(recipe)
        bench.context.progress("verifying", 0, 0)
        content = serialise(model)
        return Variant(
            recipe, content, bench.reference.quality_of(bench.reference.outputs_of(model, content))
        )
    except ModelRefused as error:
        return Variant(recipe, b"", Quality(0, 0, 0, "", 0, WORST_DIVERGENCE), str(error))


def _with_better_ranges(planner: Planner, recipe: Recipe) -> Recipe:
    """A model trained for its ranges may rely on their clipping, which calibration cannot see."""
    bench = planner.bench
    inner = len(bench.source_grids) > len(bench.graph.inputs) + len(bench.graph.outputs)
    if not inner or not planner.default.is_static or {"ranges", "equalise"} & set(planner.file.settings):
        return recipe
    samples = bench.samples.first(sensitivity.MOST_PROBE_SAMPLES)
    reference = Reference(bench.inputs.model, bench.inputs.path, samples, bench.request.threads)

    def divergence(option: Recipe) -> float:
        try:
            return reference.quality_of(reference.outputs_of(bench.draft(option, widen=True))).divergence
        except ModelRefused:
            return WORST_DIVERGENCE

    own = replace(recipe, ranges="source", equalise="none")
    if (planner.default.weights, planner.default.activations) == ("int8", "int8"):
        # Plain rounding gives the weights their old codes back, so the source's arithmetic is repeated.
        were_integer = [
            (op, "") for op in bench.graph.operators if set(op.outputs) <= bench.source_grids.keys()
        ]
        own = planner.changed(
            replace(own, correct_bias=False), were_integer, activations="int8", method="nearest"
        )
    return min(own, recipe, key=divergence)


def _searched(planner: Planner, recipe: Recipe) -> Recipe:
    strict = planner.bench.request.strict
    if planner.precision == "mixed4_8":
        return search.mix_4_and_8(planner, recipe)
    if planner.precision == "mixed8_16" and not strict:
        return search.mix_8_and_16(planner, recipe)
    if planner.precision == "int4" and not strict:
        return search.with_spare_bytes_spent(planner, recipe)
    return recipe


def _has_gain(planner: Planner, recipe: Recipe) -> bool:
    layers = [recipe.plan[op.name] for op in weighted(planner.bench.graph)]
    tables = [layer for layer in recipe.plan.values() if layer.weights != "float32"]
    return bool(tables) or (not layers and any(layer.is_static for layer in recipe.plan.values()))


def _raised_to_floor(planner: Planner, variant: Variant) -> Variant:
    """Calibration samples rank the layers; the samples set aside only say when to stop."""
    floor, first = planner.bench.request.min_quality, variant
    steps = search.all_steps(planner, variant.recipe)
    for attempt in range(MOST_RAISES):
        # A relative error goes with the root of the noise, lost accuracy with the noise itself.
        power = 1 if variant.quality.basis == "labels" else 2
        share = ((1 - floor) / (1 - variant.quality.value)) ** power * 0.9 ** (1 + attempt**2)
        chosen = search.fewest(steps, share * sum(step.gain for step in steps)) or steps[:1]
        steps = [step for step in steps if step not in chosen]
        recipe = search.taken(
            planner, variant.recipe, chosen, REFUSAL_REASON if first.refusal else FLOOR_REASON
        )
        if not chosen or not _has_gain(planner, recipe):
            break
        variant = _verified(planner, recipe)
        if variant.quality.value >= floor and not variant.refusal:
            return variant
    return first


def _require_size(planner: Planner, size_bytes: int) -> None:
    limit = planner.bench.request.max_bytes
    if limit is not None and size_bytes > limit:
        other = "" if planner.precision in ("int4", "mixed4_8") else ", or try -p mixed4_8"
        raise TargetError(
            f"{planner.precision} needs {size_bytes:,} bytes, over --max-size {limit:,}. Raise it{other}."
        )


def _variant_within_limits(planner: Planner) -> Variant:
    bench, request = planner.bench, planner.bench.request
    recipe = planner.first_recipe()
    if not _has_gain(planner, recipe):
        raise TargetError(
            f"Nothing to gain: no layer of this model can be made {planner.precision}. "
            "Keep the source; 'edgeq inspect' lists its operators."
        )
    recipe = tuned(planner, _with_better_ranges(planner, recipe))
    if request.max_bytes is not None:
        _require_size(planner, len(serialise(bench.draft(recipe))))
    variant = _verified(planner, _searched(planner, recipe))
    if (variant.refusal or variant.quality.value < request.min_quality) and not request.strict:
        variant = _raised_to_floor(planner, variant)
    if variant.refusal:
        raise ModelRefused(variant.refusal)
    if variant.quality.value < request.min_quality:
        fix = (
            "Drop --strict"
            if request.strict
            else "Try a wider precision"
            if bench.has_samples
            else "Pass --data"
        )
        raise TargetError(
            f"{planner.precision} keeps a quality of {variant.quality.value:.3f} ({variant.quality.basis}), "
            f"under the floor of {request.min_quality:g}. {fix}, or lower --min-quality."
        )
    _require_size(planner, len(variant.content))
    return variant


def make_variant(planner: Planner) -> Variant:
    try:
        return _variant_within_limits(planner)
    except ModelRefused as error:
        fix = "Drop --strict" if planner.bench.request.strict else "Try -p dynamic"
        raise ModelRefused(
            f"The runtime refused the {planner.precision} model ({error}). "
            f"{fix}, or leave that operator float with --recipe."
        ) from None
