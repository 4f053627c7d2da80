"""Simulated days as plots: lines of blocks for a terminal, and SVG for a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape

from edgeq.policy.plant import PlantStep
from edgeq.policy.simulation import Outcome

BLOCKS = "▁▂▃▄▅▆▇█"
COLOURS = ("#0072b2", "#d55e00", "#009e73")
PANELS: dict[str, Callable[[PlantStep], float]] = {
    "temperature, °C": lambda step: step.celsius,
    "battery, %": lambda step: step.battery_percent,
    "missed frames, %": lambda step: 100 * step.missed,
    "estimated quality": lambda step: step.card.deciding_quality,
}
WIDTH, PANEL_HEIGHT, LEFT, TOP, GAP = 720, 90, 56, 66, 34


def _series(
    outcomes: Sequence[Outcome], figure: Callable[[PlantStep], float], points: int
) -> list[list[float]]:
    """Each outcome's figure, averaged down to at most this many points."""
    series = []
    for outcome in outcomes:
        values = [figure(step) for step in outcome.steps]
        size = -(-len(values) // points)
        spans = (values[start : start + size] for start in range(0, len(values), size))
        series.append([round(sum(span) / len(span), 6) for span in spans])
    return series


def _range(series: list[list[float]]) -> tuple[float, float]:
    return min(map(min, series)), max(map(max, series))


def text_plot(outcomes: Sequence[Outcome], columns: int = 56) -> list[str]:
    lines, indent = [], max(len(outcome.name) for outcome in outcomes)
    for title, figure in PANELS.items():
        low, high = _range(series := _series(outcomes, figure, columns))
        if high > low:
            lines.append(f"{title} ({low:.4g} to {high:.4g})")
            for outcome, values in zip(outcomes, series, strict=True):
                bars = "".join(BLOCKS[round((value - low) / (high - low) * 7)] for value in values)
                lines.append(f"  {outcome.name:<{indent}}  {bars}")
    return lines


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def svg_plot(title: str, outcomes: Sequence[Outcome]) -> str:
    span, height = WIDTH - LEFT - 20, TOP + len(PANELS) * (PANEL_HEIGHT + GAP)
    parts = [_text(LEFT, 20, title, 'font-weight="bold"')]
    parts += [
        _text(LEFT + 200 * n, 40, f"— {outcome.name}", f'fill="{colour}"')
        for n, (outcome, colour) in enumerate(zip(outcomes, COLOURS, strict=False))
    ]
    for row, (label, figure) in enumerate(PANELS.items()):
        top = TOP + row * (PANEL_HEIGHT + GAP)
        low, high = _range(series := _series(outcomes, figure, span // 2))
        parts.append(f'<rect x="{LEFT}" y="{top}" width="{span}" height="{PANEL_HEIGHT}" fill="#f4f4f4"/>')
        parts.append(_text(LEFT, top - 6, label))
        for value, y in ((high, top + 10), (low, top + PANEL_HEIGHT)):
            parts.append(_text(LEFT - 6, y, f"{value:.3g}", 'text-anchor="end"'))
        for values, colour in reversed(list(zip(series, COLOURS, strict=False))):
            points = " ".join(
                f"{LEFT + span * n / max(1, len(values) - 1):.1f},"
                f"{top + PANEL_HEIGHT * (high - value) / (high - low or 1):.1f}"
                for n, value in enumerate(values)
            )
            parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.6"/>')
    hours = outcomes[0].steps[-1].at_s / 3600
    parts += [
        _text(LEFT + span * n / 4, height - 16, f"{hours * n / 4:.3g} h", 'text-anchor="middle"')
        for n in range(5)
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
        f'font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
