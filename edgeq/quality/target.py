"""Which rung to take for a target quality. Free of NumPy, so that the daemon and the report share it."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import Card, Quality
from edgeq.quality.ranking import best_quality, cost_for

SAME_COST = 1.01
WORTHWHILE_SAVING = 0.05  # less is within the noise of a measurement
NEAR_MISS = 0.05  # further from the target, raising layers would cost most of what int8 saves


def holds_floor(card: Card, floor: float) -> bool:
    return min(card.worst_quality, card.deciding_quality) >= floor


def holds_quality(card: Card, target: float, floor: float) -> bool:
    """The source holds any target, as its estimate is 1."""
    estimate = card.estimated_quality
    return estimate is not None and estimate >= target and holds_floor(card, floor)


def just_misses(quality: Quality, target: float) -> bool:
    """Whether an int8 is so near the target that raising a few of its layers should reach it."""
    estimate = quality.estimate
    return estimate is not None and target - NEAR_MISS <= estimate < target


def cheapest(cards: Sequence[Card]) -> Card:
    """By energy, or by CPU time where there is no meter. Of rungs that cost the same, the best."""
    work = cost_for("battery", cards)
    least = min(map(work.of, cards))
    return best_quality([card for card in cards if work.of(card) <= least * SAME_COST])


def cheapest_holding(cards: Sequence[Card], target: float, floor: float) -> Card | None:
    holding = [card for card in cards if holds_quality(card, target, floor)]
    return cheapest(holding) if holding else None


def next_cheaper(cards: Sequence[Card], chosen: Card, floor: float) -> Card | None:
    """What the least lowering of the target would run instead, for a saving worth having."""
    work = cost_for("battery", cards)
    cheaper = [
        card
        for card in cards
        if holds_quality(card, floor, floor) and work.of(card) <= work.of(chosen) * (1 - WORTHWHILE_SAVING)
    ]
    if not cheaper:
        return None
    return cheapest_holding(cards, best_quality(cheaper).deciding_quality, floor)
