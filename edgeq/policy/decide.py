"""The choice of rung: (cards, conditions, profile) -> decision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgeq.card import Card
from edgeq.policy.goals import Allowance
from edgeq.policy.ladder import source_card
from edgeq.policy.memory_budget import footprint_bytes
from edgeq.policy.pressure import Conditions, Level, Pressure
from edgeq.policy.profile import STRATEGIES, Profile
from edgeq.policy.reasons import explain_floor, explain_goal, explain_preferred, explain_trade
from edgeq.policy.target import preferred_rung
from edgeq.quality.ranking import best_quality, cost_for
from edgeq.quality.target import WORTHWHILE_SAVING, holds_floor
from edgeq.units import format_bytes

# What the whole room between the best quality and the floor is worth, in multiples of the best rung's
# cost. A price, unlike an allowance, never spends much quality on a small saving.
QUALITY_PRICE = {Level.MILD: 2.0, Level.HIGH: 1.0, Level.EMERGENCY: 0.25}
BUDGET_HEADROOM = 0.9  # a rung must meet the latency budget by this much to be moved to
EMERGENCY_COST = 0.5  # an emergency asks for the work to be halved, by the rung or else by the rate
WORTHWHILE_MEMORY = 0.6  # of the preferred rung's memory, for a rung that takes more energy than it


@dataclass(frozen=True)
class Constraints:
    """What bears on one model's choice, beyond its cards and the device's readings."""

    active: str | None = None
    slowdown: float = 1.0  # the application's real latency over the active card's
    memory_cap_bytes: int | None = None
    affordable_share: float | None = None  # of the active rung's cost, for the whole rate under a goal
    goal: str = ""  # that goal's text


@dataclass(frozen=True)
class Decision:
    card: Card  # the variant, back end and threads
    reason: str
    rate_scale: float | None = None  # where no rung is enough: the advised share of the inference rate
    emergencies: frozenset[str] = frozenset()


def pressures_for_strategy(conditions: Conditions, profile: Profile) -> list[Pressure]:
    kinds = STRATEGIES[profile.strategy]
    if "latency" in kinds and profile.latency_budget_ms is None:
        return [Pressure("latency", Level.HIGH, "the strategy is performance")]
    return [conditions.pressures[kind] for kind in kinds if kind in conditions.pressures]


def decide(
    cards: Sequence[Card], conditions: Conditions, profile: Profile, constraints: Constraints | None = None
) -> Decision:
    constraints = constraints or Constraints()
    pressures = pressures_for_strategy(conditions, profile)
    emergencies = {pressure.kind for pressure in pressures if pressure.level is Level.EMERGENCY}
    pool = above_floor(cards, profile)
    limits, advice, rates = [], [], []

    if (cap := constraints.memory_cap_bytes) is not None:
        if any(card.name == constraints.active and footprint_bytes(card) > cap for card in cards):
            emergencies.add("memory budget")
        fitting = [card for card in pool if footprint_bytes(card) <= cap]
        pool = fitting or [min(pool, key=footprint_bytes)]
        limits.append(f"its {format_bytes(cap)} share of the memory budget")
        advice += [] if fitting else ["No rung fits the memory budget: raise it, or remove a model."]

    if budget_ms := profile.latency_budget_ms:
        in_time = [card for card in pool if _meets(card, budget_ms, constraints)]
        in_time = in_time or [card for card in pool if _expected_ms(card, constraints) <= budget_ms]
        pool = in_time or [min(pool, key=lambda card: _expected_ms(card, constraints))]
        limits.append(f"the {budget_ms:g} ms latency budget")
        if not in_time:
            rates.append(budget_ms / _expected_ms(pool[0], constraints))
            advice.append(f"No rung meets the latency budget: this one takes {budget_ms / rates[0]:.3g} ms.")

    preferred = preferred_rung(pool, profile)
    nearest = " and ".join(limits)
    within = f" {'nearest to' if advice else 'within'} {nearest}" if limits else ""
    if pressures:
        pool = _without_wasteful(pool, preferred, source_card(cards), profile)
        chosen = _trade_quality(pool, preferred, pressures, profile)
        why = explain_trade(chosen, preferred, pool, pressures, within)
    else:
        chosen, why = preferred, explain_preferred(preferred, pool, cards, profile, within)
    if (for_goal := _most_answers(pool, chosen, cards, constraints)) is not chosen:
        chosen, why = for_goal, explain_goal(for_goal, preferred, cards, constraints.goal, within)
    elif not pressures and constraints.affordable_share is not None and constraints.affordable_share < 1:
        why = f"To {constraints.goal}, {chosen.name}: no cheaper rung{within} is worth its loss."
    advice += explain_floor(chosen, cards, profile)

    rates += _emergency_rates(chosen, cards, emergencies, profile)
    rate_scale = max(0.01, round(min(rates), 2)) if rates and min(rates) < 0.995 else None
    if rate_scale:
        advice.append(f"No rung is enough: lower the inference rate to {rate_scale:.0%}.")
    return Decision(chosen, " ".join([why, *advice]), rate_scale, frozenset(emergencies))


def with_goal_rate(decision: Decision, allowance: Allowance, name: str) -> Decision:
    """The decision, at the rate that the goals allow this model."""
    scale = allowance.rate_scales.get(name)
    if scale is None or scale >= (decision.rate_scale or 1):
        return decision
    reason = f"{decision.reason} The rate is cut to {scale:.0%} to {allowance.purpose}."
    return replace(decision, rate_scale=scale, reason=reason)


def _emergency_rates(
    chosen: Card, cards: Sequence[Card], emergencies: set[str], profile: Profile
) -> list[float]:
    """A rough cut, for an emergency that no feedback loop answers."""
    kinds = emergencies & {"thermal", "battery"}
    # A frame that is given up only pays if the battery would have run flat, which takes a goal to know.
    if profile.has_battery_goal or (profile.prefer == "efficiency" and profile.strategy != "battery"):
        kinds.discard("battery")
    cost = cost_for("battery", cards)
    share = cost.of(chosen) / cost.of(best_quality(cards))
    return [EMERGENCY_COST / share] if kinds and share > EMERGENCY_COST else []


def _without_wasteful(pool: list[Card], preferred: Card, source: Card, profile: Profile) -> list[Card]:
    """Pressure must not undo what the preferred rung saves, unless that frees much memory."""
    if preferred.variant == source.variant or profile.strategy in ("memory", "performance"):
        return pool
    if profile.prefer == "quality":
        return pool
    work = cost_for("battery", pool)
    return [
        card
        for card in pool
        if work.of(card) <= work.of(preferred)
        or footprint_bytes(card) <= WORTHWHILE_MEMORY * footprint_bytes(preferred)
    ]


def _most_answers(pool: list[Card], chosen: Card, cards: Sequence[Card], constraints: Constraints) -> Card:
    """Under a goal, the rung with the most good answers: its quality times the frames that it affords."""
    active = next((card for card in cards if card.name == constraints.active), None)
    if constraints.affordable_share is None or active is None:
        return chosen
    work = cost_for("battery", cards)
    affordable = constraints.affordable_share * work.of(active)

    def good_answers(card: Card) -> float:
        return card.deciding_quality * min(1.0, affordable / work.of(card))

    cheaper = [card for card in pool if work.of(card) < work.of(chosen) * (1 - WORTHWHILE_SAVING)]
    return max([chosen, *cheaper], key=good_answers)


def above_floor(cards: Sequence[Card], profile: Profile) -> list[Card]:
    return [card for card in cards if holds_floor(card, profile.min_quality)] or [best_quality(cards)]


def _expected_ms(card: Card, constraints: Constraints) -> float:
    tail_ms = (
        None if card.doubt else card.latency_p95_ms
    )  # on a busy device, the tail is other programs' time
    return (tail_ms or card.latency_ms or 0) * constraints.slowdown


def _meets(card: Card, budget_ms: float, constraints: Constraints) -> bool:
    headroom = 1 if constraints.active in (None, card.name) else BUDGET_HEADROOM
    return _expected_ms(card, constraints) <= budget_ms * headroom


def _trade_quality(pool: list[Card], best: Card, pressures: list[Pressure], profile: Profile) -> Card:
    room = max(1e-3, best.deciding_quality - profile.min_quality)
    price = QUALITY_PRICE[max(pressure.level for pressure in pressures)]
    # Squared, so that an emergency outweighs two lesser pressures together.
    weighted = [(pressure.level**2, cost_for(pressure.kind, pool)) for pressure in pressures]

    def burden(card: Card) -> float:
        cost = sum(weight * cost.of(card) / cost.of(best) for weight, cost in weighted)
        loss = max(0, best.deciding_quality - card.deciding_quality)
        return cost / sum(weight for weight, _ in weighted) + price * loss / room

    least = min(map(burden, pool))
    near_least = [card for card in pool if burden(card) * (1 - WORTHWHILE_SAVING) <= least]
    if best not in near_least:
        worth_leaving = burden(best) * (1 - WORTHWHILE_SAVING)
        return best_quality([card for card in near_least if burden(card) < worth_leaving])
    # A small saving is no reason to leave the usual rung, unless it comes with a better quality too.
    better = [card for card in near_least if card.deciding_quality > best.deciding_quality]
    return best_quality([best, *(card for card in better if burden(card) < burden(best))])
