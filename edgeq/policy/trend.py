"""A reading with its sensor's noise taken out, and how fast it is rising."""

from __future__ import annotations

import math
from dataclasses import dataclass

WINDOW_S = 180.0
READINGS = 36  # in a window, however fast the poll
LEAST_READINGS, LEAST_SPAN_S = 4, 40.0  # a line through less would be mostly noise
JUMP = 4.0  # a reading this many times the usual scatter off the line is a real change
LEAST_JUMP = 1.0  # °C, or points of charge
CERTAINTY = 2.0  # standard errors of the slope that are put down to noise


@dataclass(frozen=True)
class Trend:
    value: float
    rise_per_s: float = 0.0
    readings: tuple[tuple[float, float], ...] = ()  # (seconds, value)


def update_trend(before: Trend | None, value: float, now_s: float) -> Trend:
    past = tuple(reading for reading in before.readings if now_s - reading[0] <= WINDOW_S) if before else ()
    readings = (*past, (now_s, value))
    kept = past if past and now_s - past[-1][0] < WINDOW_S / READINGS else readings
    if len(past) < LEAST_READINGS or past[-1][0] - past[0][0] < LEAST_SPAN_S:
        return Trend(value, 0.0, kept)
    expected, _, scatter, _ = _line(past, now_s)
    if abs(value - expected) > max(LEAST_JUMP, JUMP * scatter * (1 + LEAST_READINGS / len(past))):
        return Trend(value, 0.0, readings[-1:])  # acted on at once, and the line starts again
    fitted, slope, _, slope_error = _line(readings, now_s)
    return Trend(fitted, max(0.0, slope - CERTAINTY * slope_error), kept)


def _line(readings: tuple[tuple[float, float], ...], now_s: float) -> tuple[float, float, float, float]:
    """Least squares: the value now, the slope, the scatter about the line, and the slope's standard error."""
    mean_s, mean_value = (sum(column) / len(readings) for column in zip(*readings, strict=True))
    spread = sum((at - mean_s) ** 2 for at, _ in readings)
    slope = sum((at - mean_s) * value for at, value in readings) / spread
    squares = sum((value - mean_value - slope * (at - mean_s)) ** 2 for at, value in readings)
    scatter = math.sqrt(squares / (len(readings) - 2))
    return mean_value + slope * (now_s - mean_s), slope, scatter, scatter / math.sqrt(spread)
