"""Comparing cards: by quality, and by the cost that a pressure is about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgeq.card import FLOAT, Card

# A card's field, and its name in a reason. The first that every card has is used, so that like is
# compared with like.
_WORK = (("energy_mj", "energy"), ("cpu_ms", "CPU time"), ("latency_ms", "latency"), ("bytes", "size"))
COST_FIELDS = {
    "battery": _WORK,
    "thermal": _WORK,
    "memory": (("peak_memory_bytes", "memory"), ("bytes", "size")),
    "latency": (("latency_ms", "latency"), ("bytes", "size")),
}


@dataclass(frozen=True)
class Cost:
    field: str
    label: str

    def of(self, card: Card) -> float:
        return max(float(getattr(card, self.field)), 1e-9)


def cost_for(kind: str, cards: Sequence[Card]) -> Cost:
    known = (Cost(*row) for row in COST_FIELDS[kind] if all(getattr(card, row[0]) for card in cards))
    return next(known, Cost("bytes", "size"))


def footprint_bytes(card: Card) -> int:
    return card.peak_memory_bytes or card.bytes


def source_card(cards: Sequence[Card]) -> Card:
    """The rung that is the model itself. It diverges by nothing, and is listed before its other back ends."""
    return min(cards, key=lambda card: (card.divergence, -card.quality, card.variant != FLOAT))


def rung_called(word: str) -> str:
    """A rung's name as typed. The output calls the model itself the source, so people do too."""
    return FLOAT if word.lower() == "source" else word


def best_quality(cards: Sequence[Card]) -> Card:
    """Among the rungs that cannot be told from the top one, the nearest to the source, then the cheapest."""
    top = max(cards, key=lambda card: (card.quality, card.quality_low))
    tied = [card for card in cards if card.quality_high >= top.quality_low or card is top]
    work = cost_for("battery", tied)
    return min(tied, key=lambda card: (card.divergence, card.variant != FLOAT, card.threads, work.of(card)))


def ladder_of(cards: Sequence[Card]) -> list[Card]:
    """The cards that no other beats on every figure."""
    costs = [Cost("bytes", "size"), *(cost_for(kind, cards) for kind in ("battery", "memory", "latency"))]

    def beats(one: Card, other: Card) -> bool:
        gaps = [cost.of(other) - cost.of(one) for cost in costs]
        gaps += [one.quality - other.quality, other.divergence - one.divergence]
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
