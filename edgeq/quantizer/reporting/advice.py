"""Which rung of the report's ladder to take."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import MADE_UP, Card
from edgeq.quality.ranking import cost_for
from edgeq.quality.target import cheapest_holding, holds_quality, next_cheaper
from edgeq.units import format_bytes

SAME_SIZE = 1.05
CLEARLY_FASTER = 1.2


def _figures(card: Card, source: Card) -> str:
    work = cost_for("battery", [card, source])
    share = f"{work.of(card) / work.of(source):.0%} of the source's {work.label}"
    return f"estimated quality {card.deciding_text}, {format_bytes(card.bytes)}, {share}"


def _repeats_source(card: Card, source: Card) -> bool:
    """Of the source's own precision, and no gain on it. fp16 changes only how weights are stored."""
    work = cost_for("battery", [card, source])
    is_faster = card.name != "fp16" and work.of(card) * CLEARLY_FASTER < work.of(source)
    is_smaller = card.bytes * SAME_SIZE < source.bytes
    return card.name == source.precision and not (is_faster or is_smaller)


def advice(cards: Sequence[Card], target: float, floor: float) -> list[str]:
    """Plain sentences, the recommendation first. It is the rung that the daemon would run.

    The first card is the source's.
    """
    source = cards[0]
    if source.quality_basis == MADE_UP:
        return [f"No rung can be recommended: quality on {MADE_UP} proves little. Pass samples with --data."]
    cards = [source, *(card for card in cards[1:] if not _repeats_source(card, source))]
    target = max(target, floor)
    best = cheapest_holding(cards, target, floor) or source
    if best is source:
        sentences = [f"Keep the source: no cheaper rung is shown to hold quality {target:g}."]
    else:
        sentences = [
            f"Take {best.name}, the cheapest rung that holds quality {target:g}: {_figures(best, source)}."
        ]
    holding = [card for card in cards if holds_quality(card, target, floor)]
    smallest = min([best, *holding], key=lambda card: card.bytes)
    if smallest is not best:
        sentences.append(f"If size matters most, take {smallest.name}: {_figures(smallest, source)}.")
    if cheaper := next_cheaper(cards, best, floor):
        sentences.append(f"If less quality will do, take {cheaper.name}: {_figures(cheaper, source)}.")
    return sentences
