"""Cards as a table."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.card import Card
from edgeq.cli.output import print_table
from edgeq.units import format_bytes

HEADINGS = ("variant", "size", "quality", "95% interval", "judged on", "p50 ms", "p95 ms", "back end")


def _milliseconds(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def print_cards(cards: Sequence[Card], active: str | None = None) -> None:
    print_table(
        HEADINGS,
        [
            (
                f"{card.name} *" if card.name == active else card.name,
                format_bytes(card.bytes),
                f"{card.quality:.3f}",
                f"{card.quality_low:.3f}-{card.quality_high:.3f}",
                f"{card.samples} {'samples' if card.quality_basis == 'agreement' else card.quality_basis}",
                _milliseconds(card.latency_ms),
                _milliseconds(card.latency_p95_ms),
                f"{card.backend} ×{card.threads}",
            )
            for card in cards
        ],
    )
