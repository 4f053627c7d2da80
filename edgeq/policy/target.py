"""Whether a rung holds the target quality, and which rung runs when there is no pressure."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgeq.card import MADE_UP, Card
from edgeq.policy.ladder import best_quality, cost_for, source_card
from edgeq.policy.profile import Profile

# A rule of thumb. EfficientNet-Lite0's int8 diverges by 0.005 to 0.03 and keeps 0.99; its int4, by over 0.1.
# A detector's divergence is itself the mAP that it should lose. The other metrics are steady as they are.
LOSS_PER_DIVERGENCE = {None: 0.2, "accuracy": 0.2, "map": 1.0}
FEWEST_SAMPLES = 8  # on fewer, the divergence is luck too
SAME_COST = 1.01


def holds_target(card: Card, source: Card, profile: Profile) -> bool:
    """The interval decides where it can. Where it spans the target, the steadier divergence does."""
    target = max(profile.target_quality, profile.min_quality)
    if card.variant == source.variant:
        return True
    if card.quality_basis == MADE_UP or card.samples < FEWEST_SAMPLES or card.quality < profile.min_quality:
        return False
    if card.quality_low >= target:
        return True
    if card.quality_low == 0:  # the samples told nothing about it
        return False
    if card.metric not in LOSS_PER_DIVERGENCE:
        return card.quality >= target
    # Accuracy moves in whole samples, so one unlucky sample of a few does not count against a rung.
    reach = card.quality_high if card.metric == "map" else card.quality + 1 / card.samples
    if min(card.quality_high, reach) < target:
        return False
    likely_divergence = card.divergence * (1 + 1 / math.sqrt(card.samples))
    return LOSS_PER_DIVERGENCE[card.metric] * likely_divergence <= 1 - target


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
