"""edgeq.status and edgeq.probe. Both must start fast, so they import little."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeq.agent.config import Config
from edgeq.agent.config_loader import load_config
from edgeq.card import Card
from edgeq.errors import InputError
from edgeq.files import PathName
from edgeq.notes import Note, note
from edgeq.records import record_from_json, record_to_json
from edgeq.store.control import ask_daemon
from edgeq.store.location import default_state_dir

if TYPE_CHECKING:
    from edgeq.device.snapshot import Snapshot


@dataclass(frozen=True)
class _FromJson:
    """Every key of the JSON is an attribute, whether or not it has a field of its own."""

    unknown: dict[str, object] = field(default_factory=dict, kw_only=True, repr=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return object.__getattribute__(self, "unknown")[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class ModelStatus(_FromJson):
    active: str | None
    reason: str | None
    path: str
    variants: tuple[Card, ...]
    ladder: list[str]
    refused: dict[str, str]
    pinned: str | None
    sha256: str
    backend: str | None
    threads: int | None


@dataclass(frozen=True)
class Status(_FromJson):
    version: str
    state_dir: str
    daemon: bool
    models: dict[str, ModelStatus]
    staged: list[str]
    problems: dict[str, str]
    notes: tuple[Note, ...] = ()  # from the call that gave this status

    @classmethod
    def from_json(
        cls, document: dict[str, Any], only: str | None = None, notes: tuple[Note, ...] = ()
    ) -> Status:
        models = {
            name: record_from_json(ModelStatus, model, variants=tuple(map(Card.from_json, model["variants"])))
            for name, model in document["models"].items()
            if only in (None, name)
        }
        return record_from_json(cls, document, models=models, notes=notes)

    def to_json(self) -> dict[str, object]:
        return record_to_json(replace(self, notes=())) | {"notes": list(map(str, self.notes))}

    def _repr_html_(self) -> str:
        from edgeq.api.tables import as_html, card_table

        tables = (
            as_html(card_table(model.variants, model.active), [f"{name}: {model.reason}"])
            for name, model in self.models.items()
        )
        return "".join(tables) + as_html(((), (), ""), self.notes if self.models else ["No models."])


def status(
    name: str | None = None,
    *,
    config: PathName | None = None,
    profile: PathName | None = None,
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
) -> Status:
    """Each stored model's ladder, and the rung in use."""
    from edgeq.agent.status import describe
    from edgeq.store.store import Store

    notes: tuple[Note, ...] = ()
    try:
        settings = load_config(config, profile, state_dir, sysroot)
    except InputError as error:
        # A daemon that has rejected a bad edit still runs, and is shown if it is found without the file.
        settings = Config(Path(state_dir) if state_dir else default_state_dir())
        if not (ask_daemon(settings.state_dir, "status", timeout_s=2) or {}).get("rejected_reload"):
            raise
        notes = (note("bad_config", "edgeq: {error}", error=str(error)),)
    store = Store(settings.state_dir)
    if name is not None:
        store.require(name)
    return Status.from_json(describe(store, configured=settings.models), name, notes)


def probe(*, sysroot: PathName | None = None, config: PathName | None = None) -> Snapshot:
    """One reading of the CPU, GPU, NPUs, memory, battery and heat. An unknown value is None."""
    from edgeq.device.probe import Probe

    return Probe(sensor_root(sysroot, config)).read()


def sensor_root(sysroot: PathName | None, config: PathName | None) -> Path | None:
    if config:
        return load_config(config, sysroot=sysroot).sysroot
    return Path(sysroot) if sysroot else None
