"""Whether a rung holds the target quality, and which rung runs when there is no pressure."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import Card
from edgeq.policy.ladder import source_card
from edgeq.policy.profile import Profile
from edgeq.quality.ranking import best_quality
from edgeq.quality.target import cheapest_holding, holds_quality


def rungs_holding_target(cards: Sequence[Card], profile: Profile) -> list[Card]:
    holding = [card for card in cards if holds_quality(card, profile.target_quality, profile.min_quality)]
    return holding or [source_card(cards)]


def preferred_rung(cards: Sequence[Card], profile: Profile) -> Card:
    """The choice when there is no pressure."""
    if profile.prefer == "quality":
        return best_quality(cards)
    return cheapest_holding(cards, profile.target_quality, profile.min_quality) or best_quality(cards)
