"""`quantize -p auto`: what the profile's strategy picks for this device now."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgeq.agent.config import Config
from edgeq.agent.monitor import Monitor
from edgeq.card import Card
from edgeq.policy.building import tier, wanted_precisions
from edgeq.policy.decide import Decision, decide, pressures_for_strategy
from edgeq.quantizer.request import Request


@dataclass(frozen=True)
class AutoChoice:
    order: list[str]  # the precisions to build
    enough: float | None  # a quality at which the rest need not be built
    choose: Callable[[Sequence[Card]], Decision]


def auto_choice(config: Config, request: Request, strict: bool) -> AutoChoice:
    """Under no pressure the best quality would always be fp16, so the tier's own order decides then."""
    monitor = Monitor(config)
    profile = replace(monitor.profile, min_quality=request.min_quality, target_quality=request.target_quality)
    order = wanted_precisions(monitor.snapshot, monitor.conditions, profile, bool(request.data))
    if strict or request.io in ("int8", "uint8"):
        order = ["int8"]
    elif request.max_bytes:
        order = list(dict.fromkeys([*order, "mixed4_8" if request.data else "int4"]))
    at_ease = not profile.latency_budget_ms and not pressures_for_strategy(monitor.conditions, profile)
    enough = max(profile.min_quality, profile.target_quality) if at_ease else None

    def choose(cards: Sequence[Card]) -> Decision:
        for card in cards:
            if enough is not None and card.deciding_quality >= enough:
                size = tier(monitor.snapshot)
                reason = f"the first choice for a {size}-tier device that keeps the target quality"
                return Decision(card, f"No pressure, so {card.name}: {reason} ({card.deciding_text}).")
        return decide(cards, monitor.conditions, profile)

    return AutoChoice(order, enough, choose)
