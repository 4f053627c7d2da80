"""Results as tables, for a terminal and for a notebook."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from edgeq.card import FLOAT, Card
from edgeq.quantizer.description import WeightsCard
from edgeq.units import format_bytes, format_shape

SHOWN_TENSORS = 12
SAID_ONCE = ("metric", "judged on", "back end")  # in the caption, where every row has the same

Table = tuple[Sequence[str], Sequence[Sequence[object]], str]  # headings, rows and a caption


def figure(value: object, pattern: str = "{:.3g}") -> str | None:
    return None if value is None else pattern.format(value)


def milliseconds(value: float | None) -> str | None:
    """Three digits for a fast model, and no exponent for a slow one."""
    return figure(value, "{:.0f}" if value and value >= 100 else "{:.3g}")


def size(count: int | None, pattern: str = "{}") -> str | None:
    return None if count is None else pattern.format(format_bytes(count))


def _interval(card: Card) -> str:
    """Rounded outwards, so that it still holds the quality."""
    low, high = (round(100 * end, 6) for end in (card.quality_low, card.quality_high))
    return f"{math.floor(low) / 100:.2f}-{math.ceil(high) / 100:.2f}"


def _cells(card: Card, active: str | None) -> dict[str, str | None]:
    return {
        "variant": f"{card.name} *" if card.name == active else card.name,
        "size": format_bytes(card.bytes),
        "est. quality": card.estimate_text,
        "measured (95%)": f"{card.quality:.3f} ({_interval(card)})",
        "shifted": card.shifted_text,
        "metric": card.metric or "old measure",
        "judged on": card.evidence_text,
        "divergence": f"{card.divergence:.2g}",
        "p50 ms": milliseconds(card.latency_ms),
        "p95 ms": milliseconds(card.latency_p95_ms),
        "CPU ms": milliseconds(card.cpu_ms),
        "memory": size(card.peak_memory_bytes),
        "mJ": figure(card.energy_mj),
        "back end": f"{card.backend} ×{card.threads}",
    }


def percent(share: float | None) -> str:
    return "not finite" if share is None else f"{share:.2%}"


def _weights_cells(card: WeightsCard) -> dict[str, str | None]:
    worst = max(card.tensors, key=lambda row: (row.relative_error is None, row.relative_error or 0))
    return {
        "variant": card.name,
        "precision": card.precision,
        "size": format_bytes(card.bytes),
        "RMS error": percent(card.relative_error),
        "worst tensor": None
        if worst.relative_error == 0
        else f"{worst.name}: {percent(worst.relative_error)}",
    }


def tensor_table(card: WeightsCard) -> Table:
    """The tensors that moved furthest from their source."""
    rows = []
    for row in sorted(card.tensors, key=lambda row: -(row.relative_error or 0))[:SHOWN_TENSORS]:
        errors = percent(row.relative_error), row.max_error
        rows.append(
            (row.name, format_shape(row.shape), row.type, row.scheme, format_bytes(row.bytes), *errors)
        )
    return ("tensor", "shape", "type", "scheme", "size", "RMS error", "largest error"), rows, ""


def card_table(cards: Sequence[Card | WeightsCard], active: str | None = None) -> Table:
    """Every figure that a strategy reads; one that no card has is left out."""
    rows = [_cells(card, active) if isinstance(card, Card) else _weights_cells(card) for card in cards]
    sources = [row for card, row in zip(cards, rows, strict=True) if getattr(card, "variant", "") == FLOAT]
    if len(sources) < len(rows):
        for row in sources:
            row["judged on"] = None  # it is what the others are judged against
    headings = [key for key in (rows[0] if rows else ()) if any(row[key] for row in rows)]
    cells = {key: {row[key] for row in rows} - {None} for key in SAID_ONCE if key in headings}
    shared = {key: texts.pop() for key, texts in cells.items() if len(texts) == 1}
    headings = [key for key in headings if key not in shared]
    caption = " ".join(f"{key.capitalize()}: {text}." for key, text in shared.items())
    return headings, [[row[key] for key in headings] for row in rows], caption


def as_html(table: Table, notes: Iterable[object] = ()) -> str:
    from html import escape

    def line(tag: str, cells: Sequence[object]) -> str:
        texts = ("-" if cell is None else escape(str(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    headings, rows, caption = table
    notes = [caption, *notes] if caption else notes
    body = line("th", headings) + "".join(line("td", row) for row in rows)
    return f"<table>{body}</table>" + "".join(f"<p>{escape(str(note))}</p>" for note in notes)
