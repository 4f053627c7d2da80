"""Bring a variant that misses the floor up to it, by calibrating more widely and by raising layers.

Trying builds until one passes would report a lucky draw. So a third of the samples that verify choose
the build, with a margin, and the others give its figures.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgeq.card import Quality
from edgeq.quantizer import search
from edgeq.quantizer.backend import Candidate, Planner
from edgeq.quantizer.conditions import Verifier
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.inputs import split
from edgeq.quantizer.layer import Reason
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.plan import GraphPlanner
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.scenes.widening import FULL_WIDENING
from edgeq.quantizer.steps import by_value, cheapest, fewest

CHOOSING_SHARE = 1 / 3
FEWEST_SAMPLES = 64  # where there are as many: a low effort verifies on too few to divide
MOST_RAISES = 6
# Shares of the loss that the floor allows. If the build for the first misses the floor after all,
# that for the second is so far above it that luck does not decide.
AIMS = (search.SAFETY, 0.3)
REFUSAL_REASON = "raised because the runtime refused the model as first planned"


def has_gain(planner: Planner, recipe: Recipe) -> bool:
    if any(layer.weights != "float32" for layer in recipe.plan.values()):
        return True
    has_weights = any(layer.channels for layer in planner.backend.layers.values())
    return not has_weights and any(layer.is_static for layer in recipe.plan.values())


def _choosing_and_reporting(backend: GraphBackend) -> tuple[Verifier, Verifier]:
    whole = backend.verifier
    samples = backend.inputs.verification.first(max(len(whole.reference.samples), FEWEST_SAMPLES))
    kept = whole.kept
    if len(samples) < 2:
        return whole.on(backend.inputs.calibration.first(search.FIRST_LOOK_SAMPLES), None), whole
    reporting, choosing = split(samples, backend.source, CHOOSING_SHARE)
    kept_parts = split(kept, backend.source, CHOOSING_SHARE) if kept and len(kept) > 1 else (kept, None)
    return whole.on(choosing, kept_parts[1]), whole.on(reporting, kept_parts[0])


def _judged(candidate: Candidate, verifier: Verifier) -> Candidate:
    assert isinstance(candidate.model, RunnableModel)
    if candidate.refusal:
        return candidate
    return replace(candidate, quality=verifier.quality_of(candidate.model))


@dataclass(frozen=True)
class Chooser:
    """Estimates a build's loss from how far its divergence fell, since a few labels are mostly luck."""

    verifier: Verifier
    first_loss: float  # on all of the samples
    first_divergence: float  # on those that choose

    @property
    def loss_power(self) -> int:
        return self.verifier.reference.judge.main.loss_power

    def loss(self, quality: Quality) -> float:
        fallen_to = quality.divergence / self.first_divergence if self.first_divergence else 0.0
        expected: float = self.first_loss * fallen_to ** (1 / self.loss_power)
        shifted = quality.worst if quality.worst < quality.value else 1.0
        return max(expected, 1 - shifted, 1 - quality.high)


def _may_need_widening(planner: GraphPlanner, candidate: Candidate) -> bool:
    quality, recipe = candidate.quality, candidate.recipe
    is_free = "widen" not in planner.settings and recipe.widen < FULL_WIDENING
    has_ranges = any(layer.is_static for layer in recipe.plan.values())
    return is_free and has_ranges and quality.worst < quality.value and planner.backend.can_widen


def _raised(planner: GraphPlanner, chooser: Chooser, candidate: Candidate, aim: float) -> Candidate:
    """With layers raised until the loss is down to `aim`. Calibration samples rank them."""
    why = REFUSAL_REASON if candidate.refusal else Reason.FLOOR
    steps = search.all_steps(planner, candidate.recipe)
    for attempt in range(MOST_RAISES):
        share = (aim / max(chooser.loss(candidate.quality), aim, 1e-9)) ** chooser.loss_power
        remaining = share * 0.9 ** (1 + attempt**2) * sum(step.gain for step in steps)
        options = fewest(steps, remaining), cheapest(by_value(steps), remaining)
        chosen = min(options, key=lambda option: sum(step.cost for step in option)) or steps[:1]
        if not has_gain(planner, search.taken(planner, candidate.recipe, chosen, why)):
            chosen = [step for step in chosen if step.setting == "activations"]  # the weights stay small
        steps = [step for step in steps if step not in chosen]
        recipe = search.taken(planner, candidate.recipe, chosen, why)
        if not chosen or not has_gain(planner, recipe):
            break
        candidate = planner.backend.verified(recipe, chooser.verifier)
        if chooser.loss(candidate.quality) <= aim:
            break
    return candidate


def mended(planner: GraphPlanner, first: Candidate) -> Candidate:
    """`first` itself, if nothing mends it."""
    floor = planner.request.min_quality
    choosing, reporting = _choosing_and_reporting(planner.backend)
    best = failed = _judged(first, choosing)
    chooser = Chooser(choosing, 1 - first.quality.value, best.quality.divergence)
    if _may_need_widening(planner, first):
        wider = planner.backend.verified(replace(first.recipe, widen=FULL_WIDENING), choosing)
        best = min(best, wider, key=lambda candidate: chooser.loss(candidate.quality))
    for aim in (share * (1 - floor) for share in AIMS):
        if not planner.spec.strict and (best is failed or chooser.loss(best.quality) > aim):
            best = _raised(planner, chooser, best, aim)
        if best is failed or best.refusal or chooser.loss(best.quality) > 1 - floor:
            break
        reported = _judged(best, reporting)
        if reported.quality.worst >= floor:
            return replace(reported, is_mended=True)
        failed = best
    return first
