"""Loading a model's rungs from the store, and noticing when another is decided on."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from edgeq.client.loaded import LoadedModel
from edgeq.errors import EdgeqError
from edgeq.runtime.backends import ON_THE_CPU, ONNX_RUNTIME, XNNPACK, Backend
from edgeq.runtime.interpreter import ModelRefused
from edgeq.store.checks import WrongRung, is_the_source, read_checks
from edgeq.store.checksummed import Damaged
from edgeq.store.records import Active, Release
from edgeq.store.store import Store

RETRY_AFTER_S = 5.0

log = logging.getLogger("edgeq")


@dataclass(frozen=True)
class Rung:
    name: str
    loaded: LoadedModel
    sha256: str | None = None
    variant: str | None = None  # its name on the CPU
    accelerated: bool = False
    # A rung on one thread is timed alone. For any other, only the whole process's time can be read.
    cpu_clock: Callable[[], float] = time.thread_time
    release: Release | None = None  # that it belongs to, where the store's records are whole

    @property
    def metric(self) -> str | None:
        """Of its task, by which reuse checks itself."""
        return (
            next((card.metric for card in self.release.cards if card.metric), None) if self.release else None
        )

    def is_source_of(self, release: Release | None) -> bool:
        return release is not None and self.sha256 == release.sha256 and not self.accelerated

    def on_the_cpu(self) -> Rung:
        return Rung(
            self.variant or self.name, LoadedModel(self.loaded.model), self.sha256, release=self.release
        )


def source_decision(release: Release, reason: str) -> Active:
    backends = {backend.name: backend for backend in ON_THE_CPU}
    for card in release.cards:
        if is_the_source(release, card):
            file = f"releases/{release.id}/{release.variants[card.variant].file}"
            backend = asdict(backends[card.backend])
            return Active(card.name, file, release.sha256, card.threads, backend, reason, card.variant)
    raise EdgeqError("The source is missing from the store. 'edgeq run --once' repairs it.")


class StoredRungs:
    def __init__(self, store: Store, name: str, preload: bool) -> None:
        self._store, self._name = store, name
        self._seen_version, self._retry_at = self._entry_version(), math.inf
        self._active: Active | None = None
        self.found_wrong: list[WrongRung] = []  # by this application, which may not be able to store that
        self._ready = self._preload() if preload else {}

    def first(self) -> Rung:
        """With the active rung or its record damaged and no daemon to mend it, any whole file will do."""
        link = self._store.current(self._name)
        try:
            entry, release = self._store.live(self._name)
        except Damaged:
            try:
                return Rung(link.name, LoadedModel(link.read_bytes()))
            except (OSError, ModelRefused):
                raise Damaged(link) from None
        with suppress(EdgeqError, OSError):
            if entry.active:
                return self._load(entry.active, before_loading=lambda: None)
        for name, variant in release.variants.items():
            with suppress(EdgeqError, OSError):
                path = self._store.release_folder(self._name, release.id) / variant.file
                loaded = LoadedModel(_read_verified(path, variant.sha256))
                return Rung(name, loaded, variant.sha256, release=release)
        raise Damaged(link)

    def source(self, release: Release) -> Rung:
        return replace(self._rung_for(source_decision(release, ""), lambda: None), release=release)

    def has_source_ready(self, release: Release) -> bool:
        return any(sha256 == release.sha256 for sha256, _ in self._ready)

    def _is_wrong(self, release: Release, rung: str) -> bool:
        checks = read_checks(self._store, self._name, release.id).with_findings(self.found_wrong)
        return checks.against(release, release.card(rung)) is not None

    def newly_active(self, before_loading: Callable[[], None]) -> Rung | None:
        version = self._entry_version()
        if version == self._seen_version and time.monotonic() < self._retry_at:
            return None
        self._seen_version, self._retry_at = version, time.monotonic() + RETRY_AFTER_S
        active = self._store.entry(self._name).active
        rung = self._load(active, before_loading) if active and not active.loads_like(self._active) else None
        self._retry_at = math.inf
        return rung

    def _entry_version(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self._store.entry_path(self._name))
            return status.st_ino, status.st_mtime_ns
        return None

    def _preload(self) -> dict[tuple[str, str], Rung]:
        ready, backends = {}, {backend.name: backend for backend in ON_THE_CPU}
        with suppress(EdgeqError, OSError):  # whatever is left out is loaded when it is needed
            release = self._store.live(self._name)[1]
            for variant in release.variants.values():
                path = self._store.release_folder(self._name, release.id) / variant.file
                model = _read_verified(path, variant.sha256)
                for card in variant.cards:
                    if backend := backends.get(card.backend):
                        rung = _open(card.name, model, variant.sha256, card.variant, backend, card.threads)
                        ready[variant.sha256, card.name] = rung
        return ready

    def _load(self, active: Active, before_loading: Callable[[], None]) -> Rung:
        """A daemon may not have heard yet that the rung is wrong, or be too old to."""
        release = self._release_of(active)
        wanted = source_decision(release, "") if release and self._is_wrong(release, active.rung) else active
        rung = self._rung_for(wanted, before_loading)
        self._active = active
        return replace(rung, release=release)

    def _rung_for(self, active: Active, before_loading: Callable[[], None]) -> Rung:
        rung = self._ready.get((active.sha256, active.rung))
        if rung is None:
            model = _read_verified(self._store.folder(self._name) / active.file, active.sha256)
            before_loading()
            try:
                known = {each.name for each in fields(Backend)}  # a later edgeq may have added some
                backend = Backend(**{key: value for key, value in active.backend.items() if key in known})
                rung = _open(active.rung, model, active.sha256, active.variant, backend, active.threads)
            except ModelRefused as error:
                log.warning("%s: %s does not load (%s); using the CPU", self._name, active.rung, error)
                rung = Rung(active.variant or active.rung, LoadedModel(model), active.sha256)
        return rung

    def _release_of(self, active: Active) -> Release | None:
        with suppress(EdgeqError):
            return self._store.release(self._name, Path(active.file).parent.name)
        return None


def _open(name: str, model: bytes, sha256: str, variant: str | None, backend: Backend, threads: int) -> Rung:
    is_one_thread = threads == 1 and backend in ON_THE_CPU
    clock = time.thread_time if is_one_thread else time.process_time
    return Rung(
        name,
        LoadedModel(model, backend, threads),
        sha256,
        variant,
        backend not in (XNNPACK, ONNX_RUNTIME),
        clock,
    )


def _read_verified(path: Path, sha256: str) -> bytes:
    """Into memory, where a card that rots or is pulled cannot reach a running model."""
    model = path.read_bytes()
    if hashlib.sha256(model).hexdigest() != sha256:
        raise Damaged(path)
    return model
