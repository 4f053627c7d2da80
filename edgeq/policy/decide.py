"""The choice of rung: (cards, conditions, profile) -> decision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgeq.card import Card, quality_text
from edgeq.policy.ladder import best_quality, cost_for, footprint_bytes
from edgeq.policy.pressure import Conditions, Level, Pressure
from edgeq.policy.profile import STRATEGIES, Profile
from edgeq.units import format_bytes

# What the whole room between the best quality and the floor is worth, in multiples of the best rung's
# cost. A price, unlike an allowance, never spends much quality on a small saving.
QUALITY_PRICE = {Level.MILD: 2.0, Level.HIGH: 1.0, Level.EMERGENCY: 0.25}
WORTHWHILE_SAVING = 0.05  # less is within the noise of a measurement
BUDGET_HEADROOM = 0.9  # a rung must meet the latency budget by this much to be moved to
EMERGENCY_COST = 0.5  # an emergency asks for the work to be halved, by the rung or else by the rate


@dataclass(frozen=True)
class Needs:
    """What is known of one model beyond its cards."""

    active: str | None = None
    slowdown: float = 1.0  # the application's real latency over the active card's
    memory_cap_bytes: int | None = None


@dataclass(frozen=True)
class Decision:
    card: Card  # the variant, back end and threads
    reason: str
    rate_scale: float | None = None  # where no rung is enough: the advised share of the inference rate
    emergencies: frozenset[str] = frozenset()


def felt_pressures(conditions: Conditions, profile: Profile) -> list[Pressure]:
    kinds = STRATEGIES[profile.strategy]
    if "latency" in kinds and profile.latency_budget_ms is None:
        return [Pressure("latency", Level.HIGH, "the strategy is performance")]
    return [conditions.pressures[kind] for kind in kinds if kind in conditions.pressures]


def decide(
    cards: Sequence[Card], conditions: Conditions, profile: Profile, needs: Needs | None = None
) -> Decision:
    needs = needs or Needs()
    pressures = felt_pressures(conditions, profile)
    emergencies = {pressure.kind for pressure in pressures if pressure.level is Level.EMERGENCY}
    pool = above_floor(cards, profile)
    limits, advice, rates = [], [], []

    if (cap := needs.memory_cap_bytes) is not None:
        if any(card.name == needs.active and footprint_bytes(card) > cap for card in cards):
            emergencies.add("memory budget")
        fitting = [card for card in pool if footprint_bytes(card) <= cap]
        pool = fitting or [min(pool, key=footprint_bytes)]
        limits.append(f"its {format_bytes(cap)} share of the memory budget")
        advice += [] if fitting else ["No rung fits the memory budget: raise it, or remove a model."]

    if budget_ms := profile.latency_budget_ms:
        in_time = [card for card in pool if _meets(card, budget_ms, needs)]
        in_time = in_time or [card for card in pool if _expected_ms(card, needs) <= budget_ms]
        pool = in_time or [min(pool, key=lambda card: _expected_ms(card, needs))]
        limits.append(f"the {budget_ms:g} ms latency budget")
        if not in_time:
            rates.append(budget_ms / _expected_ms(pool[0], needs))
            advice.append(f"No rung meets the latency budget: this one takes {budget_ms / rates[0]:.3g} ms.")

    best = best_quality(pool)
    chosen = _cheapest(pool, best, pressures, profile) if pressures else best
    reference = best_quality(cards)
    for kind in emergencies & {"thermal", "battery"}:
        cost = cost_for(kind, cards)
        if (share := cost.of(chosen) / cost.of(reference)) > EMERGENCY_COST:
            rates.append(EMERGENCY_COST / share)
    rate_scale = max(0.01, round(min(rates), 2)) if rates and min(rates) < 0.995 else None
    if rate_scale:
        advice.append(f"No rung is enough: lower the inference rate to {rate_scale:.0%}.")
    nearest = " and ".join(limits)
    within = f" {'nearest to' if len(advice) > bool(rate_scale) else 'within'} {nearest}" if limits else ""
    reason = " ".join([_explain(chosen, best, pool, pressures, profile, within), *advice])
    return Decision(chosen, reason, rate_scale, frozenset(emergencies))


def above_floor(cards: Sequence[Card], profile: Profile) -> list[Card]:
    return [card for card in cards if card.quality >= profile.min_quality] or [best_quality(cards)]


def _expected_ms(card: Card, needs: Needs) -> float:
    tail_ms = (
        None if card.doubt else card.latency_p95_ms
    )  # on a busy device, the tail is other programs' time
    return (tail_ms or card.latency_ms or 0) * needs.slowdown


def _meets(card: Card, budget_ms: float, needs: Needs) -> bool:
    headroom = 1 if needs.active in (None, card.name) else BUDGET_HEADROOM
    return _expected_ms(card, needs) <= budget_ms * headroom


def _cheapest(pool: list[Card], best: Card, pressures: list[Pressure], profile: Profile) -> Card:
    room = max(1e-3, best.quality - profile.min_quality)
    price = QUALITY_PRICE[max(pressure.level for pressure in pressures)]
    # Squared, so that an emergency outweighs two lesser pressures together.
    weighted = [(pressure.level**2, cost_for(pressure.kind, pool)) for pressure in pressures]

    def burden(card: Card) -> float:
        cost = sum(weight * cost.of(card) / cost.of(best) for weight, cost in weighted)
        return (
            cost / sum(weight for weight, _ in weighted) + price * max(0, best.quality - card.quality) / room
        )

    least = min(map(burden, pool))
    return best_quality([card for card in pool if burden(card) * (1 - WORTHWHILE_SAVING) <= least])


def _explain(
    chosen: Card, best: Card, pool: list[Card], pressures: list[Pressure], profile: Profile, within: str
) -> str:
    quality = quality_text(chosen.quality, chosen.quality_basis)
    if not pressures:
        kinds = "" if profile.strategy == "adaptive" else f"{STRATEGIES[profile.strategy][0]} "
        return f"No {kinds}pressure, so {chosen.name}: the best quality ({quality}){within}."
    why = " and ".join(pressure.why for pressure in pressures)
    why = why[0].upper() + why[1:]
    costs = dict.fromkeys(cost_for(pressure.kind, pool) for pressure in pressures)
    if chosen is best:
        labels = " or ".join(cost.label for cost in costs)
        return f"{why}, but no rung{within} saves enough {labels} for its loss of quality, so {chosen.name}."
    shares = " and ".join(f"{cost.of(chosen) / cost.of(best):.0%} of the {cost.label}" for cost in costs)
    return f"{why}, so {chosen.name}: {shares} of {best.name}, at quality {quality}{within}."
