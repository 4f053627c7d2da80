"""Noticing which rung is decided on for a stored model. How one is loaded is left to a subclass."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol

from edgeq.client.entry_point import Arrays, Structure
from edgeq.errors import EdgeqError
from edgeq.formats.port import Port
from edgeq.runtime.backends import ON_THE_CPU
from edgeq.store.appearances import Summaries
from edgeq.store.checks import WrongRung, is_the_source, read_checks
from edgeq.store.checksummed import Damaged
from edgeq.store.records import Active, Release
from edgeq.store.store import Store

RETRY_AFTER_S = 5.0

log = logging.getLogger("edgeq")


class Loaded(Protocol):
    structure: Structure
    holds_state: bool  # a call has left something that the next depends on

    def run(self, signature: str | None, inputs: Arrays) -> Arrays: ...

    def reset(self) -> None: ...


@dataclass(frozen=True)
class Rung:
    name: str
    loaded: Loaded
    sha256: str | None = None
    on_the_cpu: Callable[[], Rung] | None = None  # loads it there, for a rung on an accelerator
    # A rung on one thread is timed alone. For any other, only the whole process's time can be read.
    cpu_clock: Callable[[], float] = time.thread_time
    release: Release | None = None  # that it belongs to, where the store's records are whole
    is_unproven: bool = False  # on the runtime that runs it here, which is not the one that verified it

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, self.sha256

    @property
    def metric(self) -> str | None:
        """Of its task, by which reuse checks itself."""
        return (
            next((card.metric for card in self.release.cards if card.metric), None) if self.release else None
        )

    def is_source_of(self, release: Release | None) -> bool:
        return release is not None and self.sha256 == release.sha256 and not self.on_the_cpu


def source_decision(release: Release, reason: str) -> Active:
    backends = {backend.name: backend for backend in ON_THE_CPU}
    for card in release.cards:
        if is_the_source(release, card):
            file = f"releases/{release.id}/{release.variants[card.variant].file}"
            backend = asdict(backends[card.backend])
            return Active(card.name, file, release.sha256, card.threads, backend, reason, card.variant)
    raise EdgeqError("The source is missing from the store. 'edgeq run --once' repairs it.")


class DecidedRungs(ABC):
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.found_wrong: list[WrongRung] = []  # by this application, which may not be able to store that
        self._seen_version, self._retry_at = self._entry_version(), math.inf
        self._active: Active | None = None

    @abstractmethod
    def _rung_for(self, active: Active, release: Release | None, before_loading: Callable[[], None]) -> Rung:
        """Call `before_loading` just before anything that stops Python's other threads."""

    @abstractmethod
    def has_source_ready(self, release: Release) -> bool:
        """Whether it is in memory already."""

    def summarise(self, release: Release, samples: str, ports: Sequence[Port]) -> Summaries:
        """Of samples for which the store has no summary."""
        raise EdgeqError("they have no summary")

    def source(self, release: Release) -> Rung:
        return replace(self._rung_for(source_decision(release, ""), release, lambda: None), release=release)

    def newly_active(self, before_loading: Callable[[], None]) -> Rung | None:
        version = self._entry_version()
        if version == self._seen_version and time.monotonic() < self._retry_at:
            return None
        self._seen_version, self._retry_at = version, time.monotonic() + RETRY_AFTER_S
        active = self.store.entry(self.name).active
        rung = self._load(active, before_loading) if active and not active.loads_like(self._active) else None
        self._retry_at = math.inf
        return rung

    def _is_wrong(self, release: Release, rung: str) -> bool:
        checks = read_checks(self.store, self.name, release.id).with_findings(self.found_wrong)
        return checks.against(release, release.card(rung)) is not None

    def _entry_version(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self.store.entry_path(self.name))
            return status.st_ino, status.st_mtime_ns
        return None

    def _load(self, active: Active, before_loading: Callable[[], None]) -> Rung:
        """A daemon may not have heard yet that the rung is wrong, or be too old to."""
        release = self._release_of(active)
        wanted = source_decision(release, "") if release and self._is_wrong(release, active.rung) else active
        rung = self._rung_for(wanted, release, before_loading)
        self._active = active
        return replace(rung, release=release)

    def _release_of(self, active: Active) -> Release | None:
        with suppress(EdgeqError):
            return self.store.release(self.name, Path(active.file).parent.name)
        return None


def read_verified(path: Path, sha256: str) -> bytes:
    """Into memory, where a card that rots or is pulled cannot reach a running model."""
    model = path.read_bytes()
    if hashlib.sha256(model).hexdigest() != sha256:
        raise Damaged(path)
    return model
