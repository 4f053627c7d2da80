"""Ranking cards: by quality, and by the cost that a pressure is about. Free of NumPy."""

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


def best_quality(cards: Sequence[Card]) -> Card:
    """Of rungs that show the same figure, the nearest to the source, then the cheapest."""
    top = max(card.deciding_quality for card in cards)
    tied = [card for card in cards if card.deciding_quality == top]
    work = cost_for("battery", tied)
    return min(tied, key=lambda card: (card.divergence, card.variant != FLOAT, card.threads, work.of(card)))


def work_share(card: Card, other: Card, cards: Sequence[Card]) -> str:
    work = cost_for("battery", cards)
    return f"{work.of(card) / work.of(other):.0%} of the {work.label} of {other.name}"
