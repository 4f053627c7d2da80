"""The report's charts, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from edgeq.kernels.calibrators import Range
from edgeq.kernels.statistics import Statistics

WIDTH, HEIGHT, MARGIN = 460, 300, 56
HISTOGRAM_WIDTH, HISTOGRAM_HEIGHT, BARS = 220, 40, 55
TICKS = 4
LINE_HEIGHT = 14


def _ticks(values: Sequence[float], from_zero: bool) -> list[float]:
    """Round numbers that enclose the values."""
    low, high = 0 if from_zero else min(*values, max(values) - 0.01), max(*values, 1e-6)
    power = 10 ** math.floor(math.log10((high - low) / TICKS))
    step = next(size * power for size in (1, 2, 5, 10) if size * power * TICKS >= high - low)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]


def scatter(
    points: Sequence[tuple[str, float, float]], chosen: str, x_title: str, y_title: str, y_from_zero: bool
) -> str:
    xs, ys = _ticks([point[1] for point in points], True), _ticks([point[2] for point in points], y_from_zero)
    left, right, top, bottom = MARGIN + 8, WIDTH - MARGIN, 12, HEIGHT - MARGIN + 12

    def place(across: float, up: float) -> tuple[float, float]:
        x = np.interp(across, (xs[0], xs[-1]), (left, right))
        y = np.interp(up, (ys[0], ys[-1]), (bottom, top))
        return round(float(x), 1), round(float(y), 1)

    parts = [f'<text x="{place(x, 0)[0]}" y="{bottom + 16}" text-anchor="middle">{x:,g}</text>' for x in xs]
    for tick in ys:
        y = place(0, tick)[1]
        parts.append(f'<path class="grid" d="M{left} {y}H{right}"/>')
        parts.append(f'<text x="{left - 6}" y="{y + 4:.0f}" text-anchor="end">{tick:g}</text>')
    labels: list[tuple[float, float]] = []
    for name, across, up in sorted(points, key=lambda point: (-point[2], point[0] == chosen)):
        x, y = place(across, up)
        label_y = max(
            [y + 4, *(other_y + LINE_HEIGHT for other_x, other_y in labels if abs(other_x - x) < 70)]
        )
        labels.append((x, label_y))
        parts.append(
            f'<circle class="{"chosen" if name == chosen else "other"}" cx="{x:.1f}" cy="{y:.1f}" r="5"/>'
            f'<text x="{x + 9:.0f}" y="{label_y:.0f}">{escape(name)}</text>'
        )
    return (
        f'<svg class="plot" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{y_title} by {x_title}">'
        f'{"".join(parts)}<g text-anchor="middle">'
        f'<text x="{(left + right) // 2}" y="{HEIGHT - 8}">{x_title}</text>'
        f'<text transform="translate(12 {(top + bottom) // 2}) rotate(-90)">{y_title}</text></g></svg>'
    )


def histogram(statistics: Statistics, clip: Range | None) -> str:
    """Counts on a log scale, so that the tail that a calibrator cuts can be seen."""
    centres, counts = statistics.histogram()
    low, high = min(statistics.minimum, *(clip or (0,))), max(statistics.maximum, *(clip or (0,)))
    if high <= low:
        return "always 0"
    bars = np.log1p(np.histogram(centres, BARS, (low, high), weights=counts)[0])
    tops = HISTOGRAM_HEIGHT * (1 - bars / (bars.max() or 1))
    outline = "".join(f"V{top:.0f}h{HISTOGRAM_WIDTH // BARS}" for top in tops)
    marks = "".join(
        f'<path class="clip" d="M{(edge - low) / (high - low) * HISTOGRAM_WIDTH:.1f} 0V{HISTOGRAM_HEIGHT}"/>'
        for edge in clip or ()
    )
    return (
        f'<svg width="{HISTOGRAM_WIDTH + 4}" height="{HISTOGRAM_HEIGHT}" viewBox="-2 0 {HISTOGRAM_WIDTH + 4} '
        f'{HISTOGRAM_HEIGHT}" role="img" aria-label="values from {low:.3g} to {high:.3g}">'
        f'<path class="other" d="M0 {HISTOGRAM_HEIGHT}{outline}V{HISTOGRAM_HEIGHT}z"/>{marks}</svg>'
    )
