"""Counts what the applications' calls saved against the source, and stores that now and then."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress

from edgeq.agent.deciding.usage import UsageReport
from edgeq.card import Card
from edgeq.errors import EdgeqError
from edgeq.store.savings import Totals, read_totals, write_totals
from edgeq.store.store import Store

SAVE_EVERY_S = 900.0  # and only if there were calls: an SD card wears out


def totals_of(report: UsageReport, card: Card, source: Card) -> Totals:
    """The source is not run to find its cost. It is the rung's own, scaled by their two cards."""
    ran = report.calls - report.reused
    card_ms, source_ms = card.cpu_ms or card.latency_ms, source.cpu_ms or source.latency_ms
    spent_ms = ran * (card_ms or 0) if report.cpu_ms is None else report.cpu_ms
    for_those_run_ms = spent_ms * source_ms / card_ms if card_ms and source_ms else spent_ms
    energy_j = source_energy_j = None
    if card.energy_mj and source.energy_mj:
        comparing = report.reuse_cpu_ms / card_ms if card_ms else 0.0  # as so many calls
        energy_j = (ran + comparing) * card.energy_mj / 1000
        source_energy_j = report.calls * source.energy_mj / 1000
    return Totals(
        since=time.time(),
        calls=report.calls,
        reused=report.reused,
        cpu_s=(spent_ms + report.reuse_cpu_ms) / 1000,
        source_cpu_s=(for_those_run_ms + report.reused * (source_ms or 0)) / 1000,
        energy_j=energy_j,
        source_energy_j=source_energy_j,
    )


class SavingsCounter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[str, Totals] = {}
        self._save_at = 0.0

    def add(self, name: str, more: Totals) -> None:
        if not more.calls:
            return
        if not self._unsaved:
            self._save_at = time.monotonic() + SAVE_EVERY_S
        self._unsaved[name] = self._unsaved.get(name, Totals()).plus(more)

    def totals(self, name: str) -> Totals:
        return read_totals(self._store, name).plus(self._unsaved.get(name, Totals()))

    def keep_only(self, names: Collection[str]) -> None:
        self._unsaved = {name: totals for name, totals in self._unsaved.items() if name in names}

    def save_if_due(self) -> None:
        if time.monotonic() >= self._save_at:
            self.save()

    def save(self) -> None:
        self._save_at = time.monotonic() + SAVE_EVERY_S
        for name in list(self._unsaved):
            with suppress(EdgeqError, OSError):  # on a full disk the count goes on in memory
                write_totals(self._store, name, self.totals(name))
                del self._unsaved[name]
