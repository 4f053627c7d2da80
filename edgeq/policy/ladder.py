"""A model's rungs: which is the source, and which no other beats."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgeq.card import FLOAT, Card
from edgeq.quality.ranking import Cost, cost_for

CLEARLY_CHEAPER = 0.9  # of the source's work
LEAST_SAVING_MS = 0.1  # going through a stand-in costs some of this at every call


def source_card(cards: Sequence[Card]) -> Card:
    """The rung that is the model itself. It diverges by nothing, and is listed before its other back ends."""
    return min(cards, key=lambda card: (card.divergence, -card.quality, card.variant != FLOAT))


def rung_called(word: str) -> str:
    """A rung's name as typed. The output calls the model itself the source, so people do too."""
    return FLOAT if word.lower() == "source" else word


def clearly_cheaper_or_source(cards: Sequence[Card]) -> list[Card]:
    source, work = source_card(cards), cost_for("battery", cards)
    if work.field == "bytes":  # the source is not measured yet
        return [source]
    cheaper = (card for card in cards if work.of(card) <= CLEARLY_CHEAPER * work.of(source))
    most_ms = (source.cpu_ms or math.inf) - LEAST_SAVING_MS
    worthwhile = (card for card in cheaper if (card.cpu_ms or 0) <= most_ms)
    return [source, *(card for card in worthwhile if card.variant != source.variant)]


def ladder_of(cards: Sequence[Card]) -> list[Card]:
    """The cards that no other beats on every figure."""
    costs = [Cost("bytes", "size"), *(cost_for(kind, cards) for kind in ("battery", "memory", "latency"))]

    def beats(one: Card, other: Card) -> bool:
        gaps = [cost.of(other) - cost.of(one) for cost in costs]
        gaps += [one.deciding_quality - other.deciding_quality, one.worst_quality - other.worst_quality]
        gaps += [other.divergence - one.divergence]
        return min(gaps) >= 0 < max(gaps)

    if not cards:
        return []
    source = source_card(cards)
    useful = [
        card
        for card in cards
        if card.variant == source.variant or card.gains_on(source) or _saves_energy(card, source)
    ]
    return [card for card in useful if card is source or not any(beats(other, card) for other in useful)]


def _saves_energy(card: Card, source: Card) -> bool:
    return bool(card.energy_mj and source.energy_mj and card.energy_mj < source.energy_mj)
