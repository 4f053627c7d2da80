"""Which rung of the report's ladder to take."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import MADE_UP, Card
from edgeq.quality.target import holds_quality
from edgeq.units import format_bytes

SAME_TIME = 1.05  # nearer than this is within the noise of a measurement
SAME_SIZE = 1.05
CLEARLY_FASTER = 1.2  # and so worth some quality


def _time_ms(card: Card) -> float:
    return card.cpu_ms or card.latency_ms or 0.0


def _fastest(cards: Sequence[Card]) -> Card:
    """Of rungs that take the same time, the smallest."""
    least_ms = min(map(_time_ms, cards))
    return min(
        (card for card in cards if _time_ms(card) <= least_ms * SAME_TIME), key=lambda card: card.bytes
    )


def _figures(card: Card, source: Card) -> str:
    time_share = _time_ms(card) / (_time_ms(source) or 1)
    return (
        f"quality {card.quality:.3f}, {format_bytes(card.bytes)}, {time_share:.0%} of the source's CPU time"
    )


def _repeats_source(card: Card, source: Card) -> bool:
    """Of the source's own precision, and no gain on it. fp16 changes only how weights are stored."""
    is_faster = card.name != "fp16" and _time_ms(card) * CLEARLY_FASTER < _time_ms(source)
    is_smaller = card.bytes * SAME_SIZE < source.bytes
    return card.name == source.precision and not (is_faster or is_smaller)


def advice(cards: Sequence[Card], target: float, floor: float) -> list[str]:
    """Plain sentences, the recommendation first. A rung holds the target by the daemon's own rule.

    The first card is the source's.
    """
    source = cards[0]
    if source.quality_basis == MADE_UP:
        return [f"No rung can be recommended: quality on {MADE_UP} proves little. Pass samples with --data."]
    cards = [source, *(card for card in cards[1:] if not _repeats_source(card, source))]
    target = max(target, floor)
    holding = [card for card in cards if card is source or holds_quality(card, target, floor)]
    best = _fastest(holding)
    if best is source:
        sentences = [f"Keep the source: no faster rung is shown to hold quality {target:g}."]
    else:
        sentences = [
            f"Take {best.name}, the fastest rung that holds quality {target:g}: {_figures(best, source)}."
        ]
    smallest = min(holding, key=lambda card: card.bytes)
    if smallest is not best:
        sentences.append(f"If size matters most, take {smallest.name}: {_figures(smallest, source)}.")
    # An interval that starts at 0 means that the samples told nothing.
    allowed = [card for card in cards if card.quality >= floor and card.quality_low > 0]
    if faster := [card for card in allowed if _time_ms(card) * CLEARLY_FASTER < _time_ms(best)]:
        closest = max(faster, key=lambda card: card.quality)
        sentences.append(f"If less quality will do, take {closest.name}: {_figures(closest, source)}.")
    return sentences
