"""Loading a stored model's rungs on edgeq's own runtime."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields

from edgeq.client.decided import DecidedRungs, Rung, log, read_verified
from edgeq.client.loaded import LoadedModel
from edgeq.errors import EdgeqError
from edgeq.formats.port import Port
from edgeq.runtime.backends import ON_THE_CPU, ONNX_RUNTIME, XNNPACK, Backend
from edgeq.runtime.interpreter import ModelRefused
from edgeq.store.appearances import Summaries, appearance_job, save_appearances
from edgeq.store.checksummed import Damaged
from edgeq.store.records import Active, Release
from edgeq.store.store import Store


class StoredRungs(DecidedRungs):
    def __init__(self, store: Store, name: str, preload: bool) -> None:
        super().__init__(store, name)
        self._ready = self._preload() if preload else {}

    def first(self) -> Rung:
        """With the active rung or its record damaged and no daemon to mend it, any whole file will do."""
        link = self.store.current(self.name)
        try:
            entry, release = self.store.live(self.name)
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
                path = self.store.release_folder(self.name, release.id) / variant.file
                loaded = LoadedModel(read_verified(path, variant.sha256))
                return Rung(name, loaded, variant.sha256, release=release)
        raise Damaged(link)

    def has_source_ready(self, release: Release) -> bool:
        return any(sha256 == release.sha256 for sha256, _ in self._ready)

    def summarise(self, release: Release, samples: str, ports: Sequence[Port]) -> Summaries:
        from edgeq.client.checking.samples import summarise_for_application

        folder = self.store.release_folder(self.name, release.id)
        figures = summarise_for_application(appearance_job(folder, release, samples), ports)
        with suppress(EdgeqError, OSError):
            if self.store.is_owned():
                with self.store.locked():
                    save_appearances(folder, samples, figures)
        return figures

    def _preload(self) -> dict[tuple[str, str], Rung]:
        ready, backends = {}, {backend.name: backend for backend in ON_THE_CPU}
        with suppress(EdgeqError, OSError):  # whatever is left out is loaded when it is needed
            release = self.store.live(self.name)[1]
            for variant in release.variants.values():
                path = self.store.release_folder(self.name, release.id) / variant.file
                model = read_verified(path, variant.sha256)
                for card in variant.cards:
                    if backend := backends.get(card.backend):
                        rung = _open(card.name, model, variant.sha256, card.variant, backend, card.threads)
                        ready[variant.sha256, card.name] = rung
        return ready

    def _rung_for(self, active: Active, release: Release | None, before_loading: Callable[[], None]) -> Rung:
        rung = self._ready.get((active.sha256, active.rung))
        if rung is None:
            model = read_verified(self.store.folder(self.name) / active.file, active.sha256)
            before_loading()
            try:
                known = {each.name for each in fields(Backend)}  # a later edgeq may have added some
                backend = Backend(**{key: value for key, value in active.backend.items() if key in known})
                rung = _open(active.rung, model, active.sha256, active.variant, backend, active.threads)
            except ModelRefused as error:
                log.warning("%s: %s does not load (%s); using the CPU", self.name, active.rung, error)
                rung = Rung(active.variant or active.rung, LoadedModel(model), active.sha256)
        return rung


def _open(name: str, model: bytes, sha256: str, variant: str | None, backend: Backend, threads: int) -> Rung:
    def on_the_cpu() -> Rung:
        return Rung(variant or name, LoadedModel(model), sha256)

    is_one_thread = threads == 1 and backend in ON_THE_CPU
    return Rung(
        name,
        LoadedModel(model, backend, threads),
        sha256,
        None if backend in (XNNPACK, ONNX_RUNTIME) else on_the_cpu,
        time.thread_time if is_one_thread else time.process_time,
    )
