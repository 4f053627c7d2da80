"""Bring the device to the desired state, one step at a time: revert, fetch, build, judge, switch.

The next step is always worked out from the ledger and the files, so a restart carries on unaided.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.fleet.actions import Actions, Document
from edgeq.fleet.device.commands import explain
from edgeq.fleet.device.download import Download
from edgeq.fleet.device.gates import active_latency_ms, check_gates
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.reporter import Reporter
from edgeq.fleet.device.transfers import Transfers
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop, Spawn
from edgeq.fleet.orders import Desired, Release
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import MAX_TEXT, Rejected, chunk_topic

MAX_ATTEMPTS = 5  # a release that keeps taking the device down is given up
MAX_OLD_RECORDS = 8
SETTLED = ("live", "rejected", "failed", "reverted", "stuck")
PASSED = ("ready", "switching")
FIGURES = ("quality", "quality_basis", "latency_ms")
REPORTED = ("name", "status", "message", *FIGURES)


class Releases:
    def __init__(
        self,
        loop: Loop,
        spawn: Spawn,
        link: Link,
        settings: FleetSettings,
        folder: Path,
        ledger: Ledger,
        reporter: Reporter,
        actions: Actions,
    ) -> None:
        self._loop, self._spawn, self._link, self._settings = loop, spawn, link, settings
        self._ledger, self._reporter, self._actions = ledger, reporter, actions
        self._transfers = Transfers(folder / "transfers", settings.max_transfer_bytes)
        self._working = False
        self.stopping = False
        self.download: Download | None = None

    def summary(self) -> Document:
        records = self._ledger.entries.releases.items()
        return {identity: {k: record[k] for k in REPORTED if k in record} for identity, record in records}

    def take(self, order: Document, keys: dict[str, str], sha256: str) -> None:
        desired = Desired.from_json(order)
        if desired.revision <= self._desired().revision:
            raise Rejected("replayed")
        # On a full disk a halt must still be obeyed, and the broker retains the order anyway.
        with self._ledger.change(must_write=False) as entries:
            entries.desired, entries.desired_sha256, entries.keys = desired.to_json(), sha256, keys
            wanted = {release.id for release in desired.releases}
            for old in [each for each in entries.releases if each not in wanted][:-MAX_OLD_RECORDS]:
                del entries.releases[old]
        self.advance()

    def advance(self) -> None:
        if self._working or self.stopping:
            return None
        if self.download:
            self.download.stop()
            self.download = None
        desired, known = self._desired(), self._ledger.entries
        for identity in desired.withdrawn:
            if self._status(identity) not in (None, "rejected", "failed", "reverted", "stuck"):
                return self._work(identity, partial(self._revert, identity), "stuck")
        for release in desired.releases:
            if self._status(release.id) not in SETTLED:
                return self._advance_release(release)
        if desired.profile and desired.profile != known.applied_profile:
            return self._work(None, partial(self._set_profile, desired.profile))
        self._transfers.clear()
        if known.applied_revision != desired.revision:
            with self._ledger.change(must_write=False) as entries:
                entries.applied_revision = desired.revision
            self._reporter.state_changed()
        return None

    def _desired(self) -> Desired:
        return Desired.from_json(self._ledger.entries.desired)

    def _status(self, identity: str) -> str | None:
        return self._ledger.entries.releases.get(identity, {}).get("status")

    def _record(self, identity: str, status: str, **facts: object) -> None:
        with self._ledger.change(must_write=status == "switching") as entries:
            record = entries.releases.setdefault(identity, {})
            record.update(facts, status=status)
        if status in SETTLED:
            message = f"Release {identity}: {status}. {record.get('message', '')}".strip()
            self._reporter.event({"kind": "release", "model": record["name"], "message": message})
        self._reporter.state_changed()

    def _work(self, identity: str | None, step: Callable[[], None], on_error: str = "failed") -> None:
        def run() -> None:
            try:
                step()
            except Exception as error:
                if self.stopping:  # the daemon ended the job; the next start takes it up
                    return
                if identity:
                    self._record(identity, on_error, message=explain(error))
                else:
                    self._reporter.event({"kind": "failure", "message": explain(error)})
            finally:
                self._loop.call(finish)

        def finish() -> None:
            self._working = False
            self.advance()

        self._working = True
        self._spawn(run)

    def _advance_release(self, release: Release) -> None:
        if self._status(release.id) in PASSED:
            # It may have been halted while this device was off or cut off. The broker answers in order,
            # so once it has answered any request, such a halt has arrived.
            unused = chunk_topic(self._settings.name, release.model.sha256, 0)
            self._link.unsubscribe([unused], then=partial(self._switch_if_wanted, release))
            return
        if self._status(release.id) is None:
            self._record(release.id, "fetching", name=release.name, sha256=release.model.sha256, attempts=0)
        try:
            missing = self._transfers.missing(release)
            if not missing:
                self._work(release.id, partial(self._build, release))
                return
            self._transfers.make_room(release, self._desired().releases)
            finished = partial(self._on_download, release)
            self.download = Download(
                self._loop, self._link, self._settings, missing[0], self._transfers.path(missing[0]), finished
            )
        except (EdgeqError, OSError) as error:
            self._on_download(release, error)

    def _on_download(self, release: Release, error: Exception | None) -> None:
        self.download = None
        if error:
            self._record(release.id, "failed", message=str(error)[:MAX_TEXT])
        self._loop.call(self.advance)

    def _switch_if_wanted(self, release: Release) -> None:
        is_free = not (self._working or self.stopping or self.download)
        if is_free and release in self._desired().releases and self._status(release.id) in PASSED:
            self._work(release.id, partial(self._switch, release))

    def _build(self, release: Release) -> None:
        """On a worker thread, as are the steps below."""
        attempts = self._ledger.entries.releases[release.id]["attempts"] + 1
        if attempts > MAX_ATTEMPTS:
            raise EdgeqError(f"It arrived damaged or was interrupted {MAX_ATTEMPTS} times. Deploy it again.")
        self._record(release.id, "building", attempts=attempts)
        for blob in release.blobs:
            if sha256_of(self._transfers.path(blob)) != blob.sha256:
                self._transfers.path(blob).unlink()
                return
        data = self._transfers.path(release.data) if release.data else None
        staged = self._actions.stage(
            release.name, self._transfers.path(release.model), data, lambda message: None
        )
        verdict = check_gates(
            staged, release.gates, active_latency_ms(self._reporter.latest_state, release.name)
        )
        figures = {key: getattr(verdict, key) for key in FIGURES}
        if verdict.objection:
            self._record(release.id, "rejected", message=verdict.objection[:MAX_TEXT], **figures)
        else:
            self._record(release.id, "ready", **figures)

    def _switch(self, release: Release) -> None:
        live = self._actions.live_sha256(release.name)
        if self._status(release.id) == "ready":
            self._record(release.id, "switching", previous=live)
        if live != release.model.sha256 or release.data:  # the same model may come with new samples
            self._actions.activate(release.name, release.model.sha256)
        self._record(release.id, "live")

    def _revert(self, identity: str) -> None:
        record = self._ledger.entries.releases[identity]
        name, live = record["name"], self._actions.live_sha256(record["name"])
        if "previous" in record and live == record["sha256"] != record["previous"]:
            if record["previous"] is None:
                self._actions.remove(name)
            else:
                self._actions.activate(name, record["previous"])
        self._record(identity, "reverted")

    def _set_profile(self, profile: str) -> None:
        try:
            self._actions.set_profile(profile)
        finally:  # tried once: a profile that this device lacks must not block what follows
            with self._ledger.change(must_write=False) as entries:
                entries.applied_profile = profile
