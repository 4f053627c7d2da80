"""One allowance of work, shared among the models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from edgeq.card import Card
from edgeq.quality.ranking import Cost


@dataclass(frozen=True)
class Demand:
    """What a model's applications would ask of it with no limit."""

    card: Card
    wanted_hz: float
    least_hz: float = 0.0

    def least_scale(self, floor: float) -> float:
        return min(1.0, max(floor, self.least_hz / self.wanted_hz))


def work_of(demands: Mapping[str, Demand], cost: Cost) -> dict[str, float]:
    """Each model's work per second."""
    return {name: demand.wanted_hz * cost.of(demand.card) for name, demand in demands.items()}


def share_out(share: float, work: Mapping[str, float], least_scales: Mapping[str, float]) -> dict[str, float]:
    """Each model's share of its own rate: the same for all, but for those held at their least."""
    allowed, wanted = share * sum(work.values()), sum(work.values())
    scales = {}
    for name in sorted(work, key=least_scales.__getitem__, reverse=True):
        scales[name] = min(1.0, max(least_scales[name], allowed / max(wanted, 1e-12)))
        allowed -= scales[name] * work[name]
        wanted -= work[name]
    return scales
