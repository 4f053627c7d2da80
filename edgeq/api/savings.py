"""What the applications' calls have saved against each model's source."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from edgeq.api.device import status
from edgeq.files import PathName
from edgeq.records import record_from_json, record_to_json
from edgeq.store.savings import Totals


@dataclass(frozen=True)
class ModelSavings:
    since: int | None  # Unix seconds
    calls: int
    reused: int
    reused_share: float | None
    cpu_s: float
    source_cpu_s: float
    cpu_saved_share: float | None
    energy_j: float | None  # None where no meter measured the rungs
    source_energy_j: float | None
    energy_saved_share: float | None
    unknown: dict[str, Any]


@dataclass(frozen=True)
class Savings:
    daemon: bool  # calls are counted only while one runs
    models: dict[str, ModelSavings]

    def to_json(self) -> dict[str, Any]:
        return record_to_json(self)


def savings(
    name: str | None = None,
    *,
    config: PathName | None = None,
    profile: PathName | None = None,
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
) -> Savings:
    found = status(name, config=config, profile=profile, state_dir=state_dir, sysroot=sysroot)
    models = {
        key: record_from_json(ModelSavings, model.savings or Totals().figures())
        for key, model in found.models.items()
    }
    return Savings(found.daemon, models)
