"""From a spec to a verified build: plan, search, build, verify, and mend it if the floor is missed."""

from __future__ import annotations

from edgeq.card import FLOAT, FOR_SPEED, Quality, rounded_down
from edgeq.errors import TargetError
from edgeq.quality.speech import Speech
from edgeq.quantizer import search
from edgeq.quantizer.backend import Candidate, Planner
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.mending import has_gain, mended
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.plan import GraphPlanner
from edgeq.quantizer.recipe import Recipe
from edgeq.runtime.interpreter import ModelRefused
from edgeq.spec import Spec


def make_candidate(planner: Planner) -> Candidate:
    try:
        return _candidate_within_limits(planner)
    except ModelRefused as error:
        fix = "Drop --strict" if planner.spec.strict else "Try -p dynamic"
        raise ModelRefused(
            f"The runtime refused the {planner.precision} model ({error}). "
            f"{fix}, or leave that operator float with --recipe."
        ) from None


def _candidate_within_limits(planner: Planner) -> Candidate:
    backend, spec = planner.backend, planner.spec
    if isinstance(planner, GraphPlanner) and (spec.source or spec.scale != 1):
        unquantized = _unquantized(spec, planner.backend)
        if spec.precision == FLOAT:
            return unquantized
    recipe = planner.first_recipe()
    if not has_gain(planner, recipe):
        raise TargetError(_nothing_to_gain(planner))
    if planner.request.max_bytes is not None:
        _require_size(planner, backend.least_bytes(recipe))
    if isinstance(planner, GraphPlanner):
        candidate = _held_to_floor(planner, backend.verified(search.searched(planner, recipe)))
    else:
        candidate = backend.verified(recipe)
    _require_size(planner, candidate.model.size_bytes)
    return candidate


def _nothing_to_gain(planner: Planner) -> str:
    source = planner.backend.source
    problem = f"Nothing to gain: no layer of this model can be made {planner.precision}"
    if isinstance(source, RunnableModel) and source.precision not in (FLOAT, "fp16"):
        return f"{problem}, as it is already quantized. Start from its float original, or keep it."
    return f"{problem}. Keep the source; 'edgeq inspect' lists its layers."


def _kept(quality: Quality) -> str:
    where = quality.basis if quality.worst == quality.value else f"with {quality.worst_condition}"
    return f"keeps a quality of {rounded_down(quality.worst):.3f} ({where})"


def _unquantized(spec: Spec, backend: GraphBackend) -> Candidate:
    """What misses the floor in float is not worth quantizing."""
    candidate, floor = backend.verified(Recipe(FLOAT)), backend.request.min_quality
    if candidate.refusal:
        raise ModelRefused(candidate.refusal)
    if candidate.quality.worst < floor:
        what = f"'{spec.source}'" if spec.source else f"An inner size of {spec.scale:g}"
        fix = "Use a larger model" if spec.source else "Use a larger --scale"
        raise TargetError(
            f"{what} {_kept(candidate.quality)} even in float, "
            f"under the floor of {floor:g}. {fix}, or lower --min-quality."
        )
    return candidate


def _held_to_floor(planner: GraphPlanner, candidate: Candidate) -> Candidate:
    floor = planner.request.min_quality
    if candidate.refusal or candidate.quality.worst < floor:
        candidate = mended(planner, candidate)
    if candidate.refusal:
        raise ModelRefused(candidate.refusal)
    if candidate.quality.worst < floor:
        raise TargetError(
            f"{planner.precision} {_kept(candidate.quality)}, "
            f"under the floor of {floor:g}. {_way_out(planner)}, or lower --min-quality."
        )
    return candidate


def _way_out(planner: GraphPlanner) -> str:
    """What may hold a floor that was missed."""
    reference = planner.backend.reference
    if reference.is_random:
        return "The source differs from itself too. Give a --metric that allows for that"
    if planner.spec.strict:
        return "Drop --strict"
    if not planner.backend.has_samples:
        return "Pass --data"
    if planner.precision == "fp16":
        return "No precision is wider. Keep the source"
    if isinstance(reference.judge.main, Speech) and planner.precision in FOR_SPEED:
        # Raising layers has not mended it, and no wider precision is meant to be faster.
        return "It does not pay on this model's sound. Keep the source for speed, try -p fp16 for size"
    return "Try a wider precision"


def _require_size(planner: Planner, size_bytes: int) -> None:
    limit = planner.request.max_bytes
    if limit is not None and size_bytes > limit:
        other = "" if planner.precision in ("int4", "mixed4_8") else ", or try -p mixed4_8"
        raise TargetError(
            f"{planner.precision} needs {size_bytes:,} bytes, over --max-size {limit:,}. Raise it{other}."
        )
