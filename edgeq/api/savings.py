"""What the applications' calls have saved against each model's source."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from edgeq.api.device import status
from edgeq.files import PathName
from edgeq.store.savings import Totals


@dataclass(frozen=True)
class CallSavings:
    daemon: bool  # calls are counted only while one runs
    models: dict[str, dict[str, float | None]]  # each model's `Totals.figures`, as `status` has them

    def to_json(self) -> dict[str, object]:
        return asdict(self)


def savings(name: str | None = None, **device: PathName | None) -> CallSavings:
    found = status(name, **device)
    models = {key: model.savings or Totals().figures() for key, model in found.models.items()}
    return CallSavings(found.daemon, models)
