"""What applications report of their real inferences."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from edgeq.card import Card
from edgeq.errors import InputError

STALE_AFTER_S = 120.0
SMOOTHING = 0.3  # the weight of the newest report


@dataclass(frozen=True)
class _Use:
    figures: dict[str, float]
    slowdown: float
    at_s: float


class Usage:
    def __init__(self) -> None:
        self._uses: dict[str, _Use] = {}

    def record(self, name: str, card: Card, report: dict[str, Any]) -> None:
        figures = {key: report.get(key, 0) for key in ("latency_ms", "latency_p95_ms", "rate_hz")}
        if not all(isinstance(value, int | float) and 0 < value < 1e9 for value in figures.values()):
            raise InputError("A report's figures must be numbers above zero.")
        # Medians, since a tail of the card's own would hide a slowdown or invent one.
        slowdown = figures["latency_ms"] / (card.latency_ms or figures["latency_ms"])
        if before := self._fresh(name):
            slowdown = before.slowdown + SMOOTHING * (slowdown - before.slowdown)
        self._uses[name] = _Use(figures, slowdown, time.monotonic())

    def slowdown(self, name: str) -> float:
        use = self._fresh(name)
        return use.slowdown if use else 1.0

    def figures(self, name: str) -> dict[str, float | None]:
        use = self._fresh(name)
        return dict(use.figures) if use else dict.fromkeys(("latency_ms", "latency_p95_ms", "rate_hz"))

    def _fresh(self, name: str) -> _Use | None:
        use = self._uses.get(name)
        return use if use and time.monotonic() - use.at_s < STALE_AFTER_S else None
