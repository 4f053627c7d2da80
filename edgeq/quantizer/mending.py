"""Bring a variant that misses the floor up to it, by calibrating more widely and by raising layers.

Trying builds until one passes would report a lucky draw. So one half of the samples that verify
chooses the build, with a margin, and the other half gives its figure.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgeq.card import Quality
from edgeq.quantizer import search
from edgeq.quantizer.backend import Planner, Variant
from edgeq.quantizer.conditions import Verifier
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.inputs import split
from edgeq.quantizer.layer import Reason
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.scenes.widening import FULL_WIDENING
from edgeq.quantizer.steps import by_value, cheapest, fewest

MOST_RAISES = 6
# Shares of the loss that the floor allows. If a build chosen by the first misses the floor after all,
# the second takes one so far above it that luck does not decide.
AIMS = (search.SAFETY, 0.2)
REFUSAL_REASON = "raised because the runtime refused the model as first planned"


def _halves(backend: GraphBackend) -> tuple[Verifier, Verifier]:
    """One to choose by, and one to report."""
    whole = backend.verifier
    samples, kept = whole.reference.samples, whole.kept
    if len(samples) < 2:
        return whole.on(backend.inputs.calibration.first(search.FIRST_LOOK_SAMPLES), None), whole
    reporting, choosing = split(samples, backend.source, share=0.5)
    kept_halves = split(kept, backend.source, share=0.5) if kept and len(kept) > 1 else (kept, None)
    return whole.on(choosing, kept_halves[1]), whole.on(reporting, kept_halves[0])


def _quality(verifier: Verifier, variant: Variant) -> Quality:
    assert isinstance(variant.model, RunnableModel)
    return verifier.quality_of(variant.model)


def _loss(variant: Variant) -> float:
    return 1 - variant.quality.worst


def _may_need_widening(planner: Planner, backend: GraphBackend, variant: Variant) -> bool:
    shifted, recipe = variant.quality.shifted, variant.recipe
    is_free = "widen" not in planner.rules.settings and (recipe.widen or 0) < FULL_WIDENING
    has_ranges = any(layer.is_static for layer in recipe.plan.values())
    is_shift_worst = shifted is not None and shifted < variant.quality.value
    return is_free and has_ranges and is_shift_worst and backend.can_widen


def _raised(
    planner: Planner, backend: GraphBackend, chooser: Verifier, variant: Variant, aim: float
) -> Iterator[Variant]:
    """Ever more layers raised, each time as many as should bring the loss to `aim`."""
    why = REFUSAL_REASON if variant.refusal else Reason.FLOOR
    steps = search.all_steps(planner, backend, variant.recipe)
    for attempt in range(MOST_RAISES):
        share = (aim / max(_loss(variant), aim, 1e-9)) ** backend.reference.judge.main.loss_power
        remaining = share * 0.9 ** (1 + attempt**2) * sum(step.gain for step in steps)
        options = fewest(steps, remaining), cheapest(by_value(steps), remaining)
        chosen = min(options, key=lambda option: sum(step.cost for step in option)) or steps[:1]
        steps = [step for step in steps if step not in chosen]
        recipe = search.taken(planner, variant.recipe, chosen, why)
        if not chosen or not has_gain(planner, recipe):
            return
        variant = backend.verified(recipe, chooser)
        yield variant


def has_gain(planner: Planner, recipe: Recipe) -> bool:
    if any(layer.weights != "float32" for layer in recipe.plan.values()):
        return True
    has_weights = any(layer.channels for layer in planner.backend.layers.values())
    return not has_weights and any(layer.is_static for layer in recipe.plan.values())


def mended(planner: Planner, backend: GraphBackend, first: Variant) -> Variant:
    """`first` itself, if nothing mends it."""
    floor, (chooser, reporter) = planner.request.min_quality, _halves(backend)
    best, judged, allowed_loss = first, first, 1 - floor
    if not first.refusal:
        best = judged = replace(first, quality=_quality(chooser, first))
        # Where this half is the kinder one, it must improve as much as the whole had to.
        allowed_loss *= min(_loss(best) / _loss(first), 1) or 1
    if _may_need_widening(planner, backend, first):
        wider = backend.verified(replace(first.recipe, widen=FULL_WIDENING), chooser)
        best = min(best, wider, key=_loss)
    for aim in (share * allowed_loss for share in AIMS):
        if not planner.spec.strict and (best is judged or _loss(best) > aim):
            backend.calibrate_for(best.recipe)
            for raised in _raised(planner, backend, chooser, best, aim):
                best = raised
                if _loss(best) <= aim and not best.refusal:
                    break
        if best is judged or best.refusal:
            break
        judged, quality = best, _quality(reporter, best)
        if min(quality.worst, best.quality.worst) >= floor:
            backend.calibrate_for(best.recipe)
            return replace(best, quality=quality, is_mended=True)
    return first
