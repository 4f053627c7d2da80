"""What a model's calls have cost, beside what its source would have cost."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from edgeq.records import record_from_json, record_to_json
from edgeq.store.checksummed import Damaged, read_checksummed, write_checksummed
from edgeq.store.store import Store

SAVINGS = "savings.json"


@dataclass(frozen=True)
class Totals:
    since: float | None = None  # Unix seconds of the first call that was counted
    calls: int = 0  # that were answered
    reused: int = 0
    cpu_s: float = 0.0
    source_cpu_s: float = 0.0
    energy_j: float | None = None  # of the calls on rungs whose energy a meter measured
    source_energy_j: float | None = None
    unknown: dict[str, object] = field(default_factory=dict, compare=False)

    def plus(self, more: Totals) -> Totals:
        def added(one: float | None, other: float | None) -> float | None:
            return other if one is None else one + (other or 0)

        return replace(
            self,
            since=self.since or more.since,
            calls=self.calls + more.calls,
            reused=self.reused + more.reused,
            cpu_s=self.cpu_s + more.cpu_s,
            source_cpu_s=self.source_cpu_s + more.source_cpu_s,
            energy_j=added(self.energy_j, more.energy_j),
            source_energy_j=added(self.source_energy_j, more.source_energy_j),
        )

    def figures(self) -> dict[str, float | None]:
        """As `status`, `savings` and the metrics give them."""

        def rounded(value: float | None) -> float | None:
            return None if value is None else round(value, 4)

        def saved_share(spent: float | None, source: float | None) -> float | None:
            return round(1 - spent / source, 4) if source and spent is not None else None

        return {
            "since": self.since and round(self.since),
            "calls": self.calls,
            "reused": self.reused,
            "reused_share": round(self.reused / self.calls, 4) if self.calls else None,
            "cpu_s": rounded(self.cpu_s),
            "source_cpu_s": rounded(self.source_cpu_s),
            "cpu_saved_share": saved_share(self.cpu_s, self.source_cpu_s),
            "energy_j": rounded(self.energy_j),
            "source_energy_j": rounded(self.source_energy_j),
            "energy_saved_share": saved_share(self.energy_j, self.source_energy_j),
        }


def read_totals(store: Store, name: str) -> Totals:
    """A missing or damaged file starts the count again."""
    try:
        return read_checksummed(store.folder(name) / SAVINGS, lambda found: record_from_json(Totals, found))
    except Damaged:
        return Totals()


def write_totals(store: Store, name: str, totals: Totals) -> None:
    with store.locked():
        write_checksummed(store.folder(name) / SAVINGS, record_to_json(totals))
