"""Tell the user what a variant became: its exceptions and its mix of weights."""

from __future__ import annotations

from edgeq.card import FOR_SPEED, Card
from edgeq.notes import Note, note, warning
from edgeq.quantizer.backend import Candidate, Planner
from edgeq.quantizer.conditions import notes_on_condition
from edgeq.quantizer.description import WeightsCard
from edgeq.quantizer.layer import Reason, Why
from edgeq.quantizer.recipe import Recipe, unmet_settings
from edgeq.spec import Spec
from edgeq.units import format_bytes

NAMED_LAYERS, NAMED_RAISED_LAYERS = 2, 12
ROUTINE = (Reason.AFTER_WEIGHTS, Reason.BETWEEN_FLOATS)  # the recipe and the report have these
WIDER_THAN = {"mixed4_8": "mixed8_16", "mixed8_16": "fp16"}  # the precisions that search for a target
LEAST_SAVING = 0.1


def _listed(names: list[str], why: Why) -> str:
    if why is not Reason.FLOOR:
        return ", ".join(names) if len(names) <= NAMED_LAYERS else f"{len(names)} layers"
    more = len(names) - NAMED_RAISED_LAYERS
    return ", ".join(names[:NAMED_RAISED_LAYERS]) + f" and {more} more (see --save-recipe)" * (more > 0)


def _exceptions(planner: Planner, recipe: Recipe) -> list[Note]:
    by_reason: dict[tuple[str, Why], list[str]] = {}
    for name, layer in recipe.plan.items():
        info = planner.backend.layers[name]
        if layer.why and (info.channels or layer.why not in ROUTINE):
            weights = [f"{layer.weights} weights"] if info.channels else []
            activations = [] if planner.backend.weights_only else [f"{layer.activations} activations"]
            by_reason.setdefault((", ".join(weights + activations), layer.why), []).append(name)
    return [
        note("exception", "{kept} for {layers}: {why}.", kept=kept, layers=_listed(names, why), why=why)
        for (kept, why), names in by_reason.items()
    ]


def _not_followed(planner: Planner, recipe: Recipe) -> list[Note]:
    """What the user's recipe asks for and did not get. A changed type is among the exceptions."""
    notes = []
    by_change: dict[tuple[str, str, str], list[str]] = {}
    if ignored := [key for key in planner.rules.settings if key not in planner.settings]:
        text = "These keys of the recipe have no effect on this model, and are not saved: {keys}."
        notes.append(note("keys_ignored", text, keys=", ".join(ignored)))
    for name, layer in recipe.plan.items():
        asked = planner.rules_for(name)
        for key in unmet_settings(asked, layer, planner.backend.layers[name]):
            by_change.setdefault((key, str(asked.get(key)), getattr(layer, key)), []).append(name)
    for (key, wanted, got), names in by_change.items():
        text = "The recipe's '{key}: {wanted}' cannot be done for {layers}, so it is '{got}' there."
        notes.append(note("setting_unmet", text, key=key, wanted=wanted, got=got, layers=_listed(names, "")))
    return notes


def _notes_on_checks(candidate: Candidate) -> list[Note]:
    notes, quality, recipe = [], candidate.quality, candidate.recipe
    if recipe.widen and any(layer.is_static for layer in recipe.plan.values()):
        text = "To hold where the samples do not reach, {share:.0%} of calibration is altered or drawn."
        notes.append(note("widened", text, share=recipe.widen))
    if candidate.is_mended:
        text = (
            "The first build missed the floor. Some of the samples that verify chose this one, "
            "and its figures are from the other {count}."
        )
        notes.append(note("mended", text, count=quality.samples))
    return notes + notes_on_condition("It", quality)


def notes_on_time(spec: Spec, card: Card, source: Card) -> list[Note]:
    """Where it was to be faster, and hardly is."""
    if spec.precision not in FOR_SPEED or not (card.cpu_ms and source.cpu_ms):
        return []
    share = round(card.cpu_ms / source.cpu_ms, 2)
    if share <= 1 - LEAST_SAVING:
        return []
    saving = "under a tenth of the" if share < 1 else "no"
    advice = "" if spec.strict else " Unless size matters, keep the source."  # strict is for an accelerator
    text = f"It saves {saving} CPU time here: it takes {{share:.0%}} of the source's.{advice}"
    return [note("little_time_saved", text, share=share)]


def notes_on(
    planner: Planner, candidate: Candidate, card: Card | WeightsCard, source: Card | WeightsCard
) -> list[Note]:
    """What the user would not expect from the precision's name alone."""
    request, quality, source_bytes = planner.request, candidate.quality, planner.backend.source.size_bytes
    notes = [*_exceptions(planner, candidate.recipe), *_not_followed(planner, candidate.recipe)]
    notes += [*planner.notes(candidate), *_notes_on_checks(candidate)]
    if isinstance(card, Card) and isinstance(source, Card) and not card.gains_on(source):
        text = (
            "No bytes gained and no time: it is neither smaller nor faster than its source. Keep the source."
        )
        notes.append(warning("no_gain", text))
    elif candidate.model.size_bytes >= source_bytes:
        text = "No bytes gained: it is larger than its source, which is already {size}."
        notes.append(note("no_bytes_gained", text, size=format_bytes(source_bytes)))
    if isinstance(card, Card) and isinstance(source, Card) and card.gains_on(source):
        notes += notes_on_time(planner.spec, card, source)
    has_target = planner.precision in WIDER_THAN and not request.max_bytes and quality.samples
    estimate = quality.value if quality.estimate is None else quality.estimate
    figures = {"quality": estimate, "target": request.target_quality}
    if has_target and quality.high < request.target_quality:
        text = (
            "an estimated quality of {quality:.3f} misses the target of {target:g}. "
            "Try -p {wider}, or insist on it with --min-quality."
        )
        notes.append(warning("missed_target", text, wider=WIDER_THAN[planner.precision], **figures))
    elif has_target and estimate < request.target_quality:
        text = (
            "The estimated quality is under the target of {target:g}, but the samples are too few to be sure."
        )
        notes.append(note("under_target", text, **figures))
    return notes
