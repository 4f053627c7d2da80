"""From a spec to a verified variant: plan, search, build, verify, and mend it if the floor is missed."""

from __future__ import annotations

from dataclasses import replace

from edgeq.card import FLOAT, Quality, rounded_down
from edgeq.errors import TargetError
from edgeq.quantizer import search
from edgeq.quantizer.backend import Planner, Variant
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.mending import has_gain, mended
from edgeq.quantizer.recipe import Recipe
from edgeq.runtime.interpreter import ModelRefused
from edgeq.spec import Spec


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
    backend, spec = planner.backend, planner.spec
    if isinstance(backend, GraphBackend) and (spec.source or spec.scale != 1):
        unquantized = _unquantized(spec, backend)
        if spec.precision == FLOAT:
            return unquantized
    widen = _calibrated(planner, backend) if isinstance(backend, GraphBackend) else None
    recipe = replace(planner.first_recipe(), scale=None if spec.scale == 1 else spec.scale, widen=widen)
    if not has_gain(planner, recipe):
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


def _calibrated(planner: Planner, backend: GraphBackend) -> float | None:
    """Widens the samples as far as they are narrow, unless the recipe says how far. Returns that."""
    widen: float | None = planner.rules.settings.get("widen", backend.usual_widening or None)
    backend.calibrate_for(Recipe(planner.precision, widen=widen))
    return widen if backend.can_widen else None


def _kept(quality: Quality) -> str:
    where = quality.basis if quality.worst == quality.value else f"with {quality.worst_condition}"
    return f"keeps a quality of {rounded_down(quality.worst):.3f} ({where})"


def _unquantized(spec: Spec, backend: GraphBackend) -> Variant:
    """What misses the floor in float is not worth quantizing."""
    variant, floor = backend.verified(Recipe(FLOAT)), backend.request.min_quality
    if variant.refusal:
        raise ModelRefused(variant.refusal)
    if variant.quality.worst < floor:
        what = f"'{spec.source}'" if spec.source else f"An inner size of {spec.scale:g}"
        fix = "Use a larger model" if spec.source else "Use a larger --scale"
        raise TargetError(
            f"{what} {_kept(variant.quality)} even in float, "
            f"under the floor of {floor:g}. {fix}, or lower --min-quality."
        )
    return variant


def _held_to_floor(planner: Planner, backend: GraphBackend, variant: Variant) -> Variant:
    floor, strict = planner.request.min_quality, planner.spec.strict
    if variant.refusal or variant.quality.worst < floor:
        variant = mended(planner, backend, variant)
    if variant.refusal:
        raise ModelRefused(variant.refusal)
    if variant.quality.worst < floor:
        fix = "Try a wider precision" if backend.has_samples else "Pass --data"
        raise TargetError(
            f"{planner.precision} {_kept(variant.quality)}, "
            f"under the floor of {floor:g}. {'Drop --strict' if strict else fix}, or lower --min-quality."
        )
    return variant


def _require_size(planner: Planner, size_bytes: int) -> None:
    limit = planner.request.max_bytes
    if limit is not None and size_bytes > limit:
        other = "" if planner.precision in ("int4", "mixed4_8") else ", or try -p mixed4_8"
        raise TargetError(
            f"{planner.precision} needs {size_bytes:,} bytes, over --max-size {limit:,}. Raise it{other}."
        )
