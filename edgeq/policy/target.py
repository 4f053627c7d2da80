"""Whether a rung holds the target quality, and which rung runs when there is no pressure."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import Card
from edgeq.policy.ladder import best_quality, cost_for, source_card
from edgeq.policy.profile import Profile
from edgeq.quality.target import holds_quality

SAME_COST = 1.01


def holds_target(card: Card, source: Card, profile: Profile) -> bool:
    return card.variant == source.variant or holds_quality(card, profile.target_quality, profile.min_quality)


def rungs_holding_target(cards: Sequence[Card], profile: Profile) -> list[Card]:
    source = source_card(cards)
    return [card for card in cards if holds_target(card, source, profile)]


def cheapest(cards: Sequence[Card]) -> Card:
    """By energy, or by CPU time where there is no meter. Of rungs that cost the same, the best."""
    work = cost_for("battery", cards)
    least = min(map(work.of, cards))
    return best_quality([card for card in cards if work.of(card) <= least * SAME_COST])


def preferred_rung(pool: Sequence[Card], cards: Sequence[Card], profile: Profile) -> Card:
    """The choice from `pool`, which is a part of `cards`, when there is no pressure."""
    if profile.prefer == "quality":
        return best_quality(pool)
    holding = [card for card in rungs_holding_target(cards, profile) if card in pool]
    return cheapest(holding) if holding else best_quality(pool)
