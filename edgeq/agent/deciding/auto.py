"""`quantize -p auto`, for every format: which precisions to build, and which of the results to keep."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeq.agent.config import Config
from edgeq.agent.monitor import Monitor
from edgeq.card import Card
from edgeq.formats.detect import ONNX, WEIGHTS, format_of
from edgeq.policy.building import tier, wanted_precisions
from edgeq.policy.decide import decide, pressures_for_strategy
from edgeq.quantizer.description import WeightsCard
from edgeq.quantizer.request import Request

Cards = Sequence[Card | WeightsCard]


@dataclass(frozen=True)
class AutoChoice:
    order: list[str]  # the precisions to build
    enough: float | None  # a quality at which the rest need not be built
    choose: Callable[[Cards], tuple[str, str]]  # a precision among those built, and the reason


def auto_choice(
    request: Request, strict: bool, settings: Callable[[], Config], operators: Callable[[], Collection[str]]
) -> AutoChoice:
    """The device's settings and the model's operators are each read only where they bear on the choice."""
    format = format_of(Path(request.model))
    if format == WEIGHTS:
        return _for_weights(request)
    if format == ONNX:
        precision = "int8" if request.data and "Conv" in operators() else "dynamic"
        reason = "auto takes int8 for a convolutional model with samples, and dynamic for any other."
        return AutoChoice([precision], None, lambda cards: (precision, reason))
    return _by_profile(settings(), request, strict)


def _for_weights(request: Request) -> AutoChoice:
    """With no graph there is nothing to measure, so only a size limit can speak against int8."""
    reasons = {
        "int8": "With no graph to measure, auto takes int8.",
        "mixed4_8": "int8 is over --max-size, so auto takes mixed4_8.",
    }
    order = list(reasons) if request.max_bytes else ["int8"]
    return AutoChoice(order, 0.0, lambda cards: (cards[0].precision, reasons[cards[0].precision]))


def _by_profile(config: Config, request: Request, strict: bool) -> AutoChoice:
    """What the profile's strategy picks for this device now.

    Under no pressure the best quality would always be fp16, so the tier's own order decides then.
    """
    monitor = Monitor(config)
    profile = replace(monitor.profile, min_quality=request.min_quality, target_quality=request.target_quality)
    order = wanted_precisions(monitor.snapshot, monitor.conditions, profile, bool(request.data))
    if strict or request.io in ("int8", "uint8"):
        order = ["int8"]
    elif request.max_bytes:
        order = list(dict.fromkeys([*order, "mixed4_8" if request.data else "int4"]))
    at_ease = not profile.latency_budget_ms and not pressures_for_strategy(monitor.conditions, profile)
    enough = max(profile.min_quality, profile.target_quality) if at_ease else None

    def choose(built: Cards) -> tuple[str, str]:
        cards = [card for card in built if isinstance(card, Card)]
        for card in cards:
            if enough is not None and card.deciding_quality >= enough:
                size = tier(monitor.snapshot)
                reason = f"the first choice for a {size}-tier device that keeps the target quality"
                return card.precision, f"No pressure, so {card.name}: {reason} ({card.deciding_text})."
        decision = decide(cards, monitor.conditions, profile)
        return decision.card.precision, str(decision.reason)

    return AutoChoice(order, enough, choose)
