"""A decision's reason, in sentences. Each quality in them is the figure that decided."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import MADE_UP, Card, rounded_down
from edgeq.policy.ladder import source_card
from edgeq.policy.pressure import Pressure
from edgeq.policy.profile import STRATEGIES, Profile
from edgeq.quality.ranking import best_quality, cost_for, work_share
from edgeq.quality.target import holds_floor, holds_quality, next_cheaper


def explain_preferred(
    chosen: Card, pool: Sequence[Card], cards: Sequence[Card], profile: Profile, within: str
) -> str:
    """`pool` is the part of `cards` that the floor and the budgets allow."""
    source, target = source_card(cards), profile.target_quality
    kinds = "" if profile.strategy == "adaptive" else f"{STRATEGIES[profile.strategy][0]} "
    start = f"No {kinds}pressure, so {chosen.name}"
    if profile.prefer == "quality" or not holds_quality(chosen, target, profile.min_quality):
        return f"{start}: the best quality ({chosen.deciding_text}){within}."
    if chosen is source and any(card.quality_basis == MADE_UP for card in cards):
        return f"{start}: quality on {MADE_UP} proves no cheaper rung. Add the model with --data."
    if chosen is source:
        why = f"{start}: no cheaper rung{within} is shown to hold quality {target:g}."
    else:
        why = (
            f"{start}: the cheapest rung{within} whose estimate holds quality {target:g} "
            f"({chosen.deciding_text}), with {work_share(chosen, source, cards)}."
        )
    if cheaper := next_cheaper(pool, chosen, profile.min_quality):
        why += (
            f" A target_quality of {cheaper.deciding_quality:g} would run {cheaper.name}, "
            f"with {work_share(cheaper, chosen, cards)}."
        )
    return why


def explain_goal(chosen: Card, preferred: Card, cards: Sequence[Card], goal: str, within: str) -> str:
    share = work_share(chosen, preferred, cards)
    return f"To {goal}, {chosen.name}: {share}, at quality {chosen.deciding_text}{within}."


def explain_trade(chosen: Card, best: Card, pool: list[Card], pressures: list[Pressure], within: str) -> str:
    why = " and ".join(pressure.why for pressure in pressures)
    why = why[0].upper() + why[1:]
    costs = dict.fromkeys(cost_for(pressure.kind, pool) for pressure in pressures)
    if chosen is best:
        labels = " or ".join(cost.label for cost in costs)
        return f"{why}, but no rung{within} saves enough {labels} for its loss of quality, so {chosen.name}."
    shares = " and ".join(f"{cost.of(chosen) / cost.of(best):.0%} of the {cost.label}" for cost in costs)
    return f"{why}, so {chosen.name}: {shares} of {best.name}, at quality {chosen.deciding_text}{within}."


def explain_floor(chosen: Card, cards: Sequence[Card], profile: Profile) -> list[str]:
    """Why a cheaper rung does not run, though its estimate is good enough."""
    work, floor = cost_for("battery", cards), profile.min_quality
    enough = max(floor, min(chosen.deciding_quality, profile.target_quality))
    tempting = (card for card in cards if card.deciding_quality >= enough and work.of(card) < work.of(chosen))
    barred = [card for card in tempting if not holds_floor(card, floor)]
    if not barred:
        return []
    card = best_quality(barred)
    condition = card.worst_condition if card.worst_quality < card.quality else "as measured"
    figure = f"{rounded_down(card.worst_quality):.3f} ({condition})"
    return [f"{card.name} is cheaper, but keeps {figure}, under the floor of {floor:g}."]
