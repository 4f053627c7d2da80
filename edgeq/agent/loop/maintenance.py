"""The work that the daemon gives itself, most urgent first."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from edgeq.agent.building.appearances import summaries_due
from edgeq.agent.building.builder import Builder
from edgeq.agent.building.drift import Drift
from edgeq.agent.building.gathering import Gathering, TooFewInputs
from edgeq.agent.building.queue import Chore, JobRunner
from edgeq.agent.consent import consent_for, consent_for_found
from edgeq.agent.deciding.live_model import LiveModel
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.errors import EdgeqError
from edgeq.store.captured import set_consent
from edgeq.store.found import INBOX, name_for, store_found, waiting_in_inbox
from edgeq.store.integrity import Integrity
from edgeq.store.records import Release
from edgeq.store.store import Store, delete
from edgeq.store.sweep import sweep

SCRUB_EVERY_S = 86400.0
FIRST_RETAKE_S = 600.0  # doubles each time that the retake is in doubt too
QUIET_LOAD = 0.5


class Maintenance:
    def __init__(
        self,
        store: Store,
        monitor: Monitor,
        builder: Builder,
        integrity: Integrity,
        go_live: Callable[[str, str], None],
        report: Report,
    ) -> None:
        self._store, self._monitor, self._builder = store, monitor, builder
        self._integrity, self._go_live, self._report = integrity, go_live, report
        self._drift = Drift(store, monitor, builder, report)
        self._gathering = Gathering(store, monitor, builder)
        self._scrub_at = time.monotonic() + SCRUB_EVERY_S
        self._retakes: dict[str, tuple[float, float]] = {}  # due at, delay

    def apply_consent(self, name: str, release: Release) -> None:
        with suppress(EdgeqError, OSError):  # tried again at the next poll
            set_consent(self._store, name, consent_for(self._monitor.config, name, release))

    def take_in_found_models(self) -> None:
        """Those that programs of other users have left in the inbox."""
        config, inbox = self._monitor.config, self._store.root / INBOX
        if not config.share_with_group:
            return
        with suppress(OSError):
            if not inbox.exists():
                inbox.mkdir()
                inbox.chmod(0o770)
        for path, found in waiting_in_inbox(self._store).items():
            try:
                with path.open("rb") as content:
                    consent = consent_for_found(config, name_for(found.stem))
                    store_found(self._store, found, content, config.store_quota_bytes, consent)
            except (EdgeqError, OSError) as error:
                self._report(
                    event("failure", None, f"A program's model '{found.stem}' is not stored. {error}")
                )
            delete(path)

    def due(self, live_models: Mapping[str, LiveModel]) -> Iterator[Chore]:
        if self._monitor.obstacle():
            return
        for name in self._store.names():
            with suppress(EdgeqError):  # switcher reports and repairs a damaged record
                entry = live_models[name].entry if name in live_models else self._store.entry(name)
                if entry.staged and entry.promote:
                    yield Chore(
                        "addition", name, partial(self._finish_adding, name, entry.staged), entry.staged
                    )
        for name, live in live_models.items():
            release = live.release
            if release.is_gathering:
                if self._gathering.is_due(name, release):
                    yield Chore("first build", name, partial(self._build_first, name, release.id), release.id)
                continue
            is_unfinished = release.has_replaced_samples or self._builder.missing(release)
            if is_unfinished or self._builder.measurer.stale(release):
                yield Chore("build", name, partial(self._complete, name, release.id), release.id)
            elif self._retake_is_due(name, release):
                yield Chore("measurement", name, partial(self._retake, name, release.id), release.id)
            if self._drift.is_due(name, release.id):
                yield Chore("drift check", name, partial(self._drift.check, name, release.id), release.id)
        if self._monitor.config.share_with_group:
            for name, live in live_models.items():
                yield from summaries_due(self._store, name, live.release)
        if time.monotonic() >= self._scrub_at:
            yield Chore("scrub", None, self._scrub)

    def _complete(self, name: str, release_id: str, job: JobRunner) -> None:
        _raise_if_any(self._builder.complete(name, release_id, job))

    def _build_first(self, name: str, release_id: str, job: JobRunner) -> None:
        with suppress(TooFewInputs):  # it is due again once others were kept
            _raise_if_any(self._gathering.build_first_ladder(name, release_id, job, afresh=False))

    def _finish_adding(self, name: str, release_id: str, job: JobRunner) -> None:
        self._integrity.repair(name)
        self._builder.complete(name, release_id, job)  # what failed is tried again once it is live
        entry = self._store.entry(name)
        if entry.staged == release_id and entry.promote:
            self._go_live(name, release_id)

    def _retake_is_due(self, name: str, release: Release) -> bool:
        if not any(card.doubt for card in release.cards):
            self._retakes.pop(name, None)
            return False
        due_at, _ = self._retakes.setdefault(name, (time.monotonic() + FIRST_RETAKE_S, FIRST_RETAKE_S))
        return time.monotonic() >= due_at and (self._monitor.snapshot.cpu.load or 0) < QUIET_LOAD

    def _retake(self, name: str, release_id: str, job: JobRunner) -> None:
        delay = 2 * self._retakes[name][1]
        self._retakes[name] = (time.monotonic() + delay, delay)
        with self._builder.working_on(name, release_id, job):
            self._builder.measurer.measure(name, release_id, job, again=True)

    def _scrub(self, job: JobRunner) -> None:
        """Rot changes no time stamp, so only reading every file finds it."""
        for name in self._store.names():
            for finding in self._integrity.repair(name, reread=True):
                self._report(event("damage", name, finding))
        sweep(self._store)
        self._scrub_at = time.monotonic() + SCRUB_EVERY_S


def _raise_if_any(failures: Mapping[str, str]) -> None:
    if failures:
        raise EdgeqError(" ".join(f"{what}: {why}" for what, why in failures.items()))
