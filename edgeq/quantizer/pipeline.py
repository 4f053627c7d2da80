"""From a spec to a verified variant: plan, search, build, verify, and raise layers if the floor is missed."""

from __future__ import annotations

from edgeq.errors import TargetError
from edgeq.quantizer import search
from edgeq.quantizer.backend import Planner, Variant
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import Reason
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.steps import by_value, cheapest, fewest
from edgeq.runtime.interpreter import ModelRefused

MOST_RAISES = 6
REFUSAL_REASON = "raised because the runtime refused the model as first planned"


def make_variant(planner: Planner) -> Variant:
    try:
        return _variant_within_limits(planner)
    except ModelRefused as error:
        fix = "Drop --strict" if planner.spec.strict else "Try -p dynamic"
        raise ModelRefused(
            f"The runtime refused the {planner.precision} model ({error}). "
            f"{fix}, or leave that operator float with --recipe."
        ) from None


def _variant_within_limits(planner: Planner) -> Variant:
    backend, recipe = planner.backend, planner.first_recipe()
    if not _has_gain(planner, recipe):
        raise TargetError(
            f"Nothing to gain: no layer of this model can be made {planner.precision}. "
            "Keep the source; 'edgeq inspect' lists its layers."
        )
    recipe = planner.tuned(recipe)
    if planner.request.max_bytes is not None:
        _require_size(planner, backend.least_bytes(recipe))
    if isinstance(backend, GraphBackend):
        variant = backend.verified(search.searched(planner, backend, recipe))
        variant = _held_to_floor(planner, backend, variant)
    else:
        variant = backend.verified(recipe)
    _require_size(planner, variant.model.size_bytes)
    return variant


def _has_gain(planner: Planner, recipe: Recipe) -> bool:
    if any(layer.weights != "float32" for layer in recipe.plan.values()):
        return True
    has_weights = any(layer.channels for layer in planner.backend.layers.values())
    return not has_weights and any(layer.is_static for layer in recipe.plan.values())


def _held_to_floor(planner: Planner, backend: GraphBackend, variant: Variant) -> Variant:
    floor, strict = planner.request.min_quality, planner.spec.strict
    if (variant.refusal or variant.quality.value < floor) and not strict:
        variant = _raised_to_floor(planner, backend, variant)
    if variant.refusal:
        raise ModelRefused(variant.refusal)
    if variant.quality.value < floor:
        fix = "Try a wider precision" if backend.has_samples else "Pass --data"
        raise TargetError(
            f"{planner.precision} keeps a quality of {variant.quality.value:.3f} ({variant.quality.basis}), "
            f"under the floor of {floor:g}. {'Drop --strict' if strict else fix}, or lower --min-quality."
        )
    return variant


def _raised_to_floor(planner: Planner, backend: GraphBackend, variant: Variant) -> Variant:
    """Calibration samples rank the layers; the samples set aside only say when to stop."""
    floor, first = planner.request.min_quality, variant
    steps = search.all_steps(planner, backend, variant.recipe)
    for attempt in range(MOST_RAISES):
        power = backend.reference.judge.main.loss_power
        share = ((1 - floor) / (1 - variant.quality.value)) ** power * 0.9 ** (1 + attempt**2)
        remaining = share * sum(step.gain for step in steps)
        options = fewest(steps, remaining), cheapest(by_value(steps), remaining)
        chosen = min(options, key=lambda option: sum(step.cost for step in option)) or steps[:1]
        steps = [step for step in steps if step not in chosen]
        why = REFUSAL_REASON if first.refusal else Reason.FLOOR
        recipe = search.taken(planner, variant.recipe, chosen, why)
        if not chosen or not _has_gain(planner, recipe):
            break
        variant = backend.verified(recipe)
        if variant.quality.value >= floor and not variant.refusal:
            return variant
    return first


def _require_size(planner: Planner, size_bytes: int) -> None:
    limit = planner.request.max_bytes
    if limit is not None and size_bytes > limit:
        other = "" if planner.precision in ("int4", "mixed4_8") else ", or try -p mixed4_8"
        raise TargetError(
            f"{planner.precision} needs {size_bytes:,} bytes, over --max-size {limit:,}. Raise it{other}."
        )
