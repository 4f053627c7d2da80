"""Cards as a table."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgeq.card import Card
from edgeq.cli.output import print_table
from edgeq.units import format_bytes


def _milliseconds(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _interval(card: Card) -> str:
    """Rounded outwards, so that it still holds the quality."""
    low, high = (round(100 * end, 6) for end in (card.quality_low, card.quality_high))
    return f"{math.floor(low) / 100:.2f}-{math.ceil(high) / 100:.2f}"


def _cells(card: Card, active: str | None) -> dict[str, str | None]:
    basis = "samples" if card.quality_basis == "agreement" else card.quality_basis
    return {
        "variant": f"{card.name} *" if card.name == active else card.name,
        "size": format_bytes(card.bytes),
        "quality (95%)": f"{card.quality:.3f} ({_interval(card)})",
        "judged on": f"{card.samples} {basis}",
        "divergence": f"{card.divergence:.2g}",
        "p50 ms": _milliseconds(card.latency_ms),
        "p95 ms": _milliseconds(card.latency_p95_ms),
        "CPU ms": _milliseconds(card.cpu_ms),
        "memory": None if card.peak_memory_bytes is None else format_bytes(card.peak_memory_bytes),
        "mJ": None if card.energy_mj is None else f"{card.energy_mj:.3g}",
        "back end": f"{card.backend} ×{card.threads}",
    }


def print_cards(cards: Sequence[Card], active: str | None = None) -> None:
    """Every figure that a strategy reads; one that no card has is left out."""
    rows = [_cells(card, active) for card in cards]
    headings = [key for key in (rows[0] if rows else ()) if any(row[key] for row in rows)]
    print_table(headings, [[row[key] for key in headings] for row in rows])
