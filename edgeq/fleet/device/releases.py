"""Bring each model to its desired release, one step at a time: revert, fetch, build, judge, switch.

The next step is always worked out from the ledger and the store, so a restart carries on unaided,
and a model that is removed or replaced on the device comes back.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.fleet.actions import Actions, Calls, Stored
from edgeq.fleet.device.commands import explain
from edgeq.fleet.device.download import Download
from edgeq.fleet.device.gates import active_latency_ms, check_gates
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.probation import Watch
from edgeq.fleet.device.release_records import FIGURES, ReleaseRecords
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.device.transfers import Transfers
from edgeq.fleet.device.worker import Worker
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop
from edgeq.fleet.orders import GIVEN_UP, PASSED, RUNNING, DesiredRelease
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import MAX_TEXT
from edgeq.store.removal import Removed

MAX_ATTEMPTS = 5  # in a row that finish nothing: a release that keeps taking the device down is given up
WATCH_EVERY_S = 0.5


class Releases:
    def __init__(
        self,
        loop: Loop,
        worker: Worker,
        link: Link,
        settings: FleetSettings,
        folder: Path,
        ledger: Ledger,
        records: ReleaseRecords,
        reporter: DeviceReporter,
        actions: Actions,
    ) -> None:
        self.download: Download | None = None
        self._loop, self._worker, self._link, self._settings = loop, worker, link, settings
        self._ledger, self._records, self._reporter, self._actions = ledger, records, reporter, actions
        self._transfers = Transfers(folder / "transfers", settings.max_transfer_bytes)
        self._in_hand: str | None = None  # the model that the worker has
        self._building: str | None = None  # the release whose attempt is counted
        self._watches: dict[str, Watch] = {}
        self._objections: dict[str, str] = {}  # why a release failed its probation
        self._is_stopping = False

    def advance(self, may_start: bool) -> bool:
        """Whether nothing is left to do."""
        desired, records = self._ledger.desired, self._records
        self._compare_with_store()
        for release in desired.releases:
            self._watch(release)
        if self._worker.is_busy or not may_start:
            return False
        for identity in (*self._objections, *desired.withdrawn):
            if records.status(identity) not in (None, *GIVEN_UP):
                self._work(identity, partial(self._revert, identity), "stuck")
                return False
        self._objections.clear()
        due = next(
            (each for each in desired.releases if records.status(each.id) not in RUNNING + GIVEN_UP), None
        )
        if self.download and (due is None or self.download.blob not in due.blobs):
            self.download.stop()
            self.download = None
        if due is None:
            self._transfers.clear()
        elif not self.download:
            self._advance_release(due)
        return due is None

    def give_up(self, name: str) -> None:
        """From any thread: do not bring this model back."""
        for release in self._ledger.desired.releases:
            if release.name == name:
                self._records.note(
                    release.id, "reverted", name=name, message="The operator removed the model."
                )

    def stop(self) -> None:
        """From any thread. A build that the daemon's own stop ends is no failure."""
        self._is_stopping = True
        if identity := self._building:
            with self._ledger.change(must_write=False) as entries:
                if record := entries.releases.get(identity):
                    record["attempts"] -= 1

    def _compare_with_store(self) -> None:
        """The ledger says what was done. Only the store says what runs now."""
        records, desired = self._records, self._ledger.desired
        for identity in dict.fromkeys(
            [*records.running(), *(each.id for each in desired.releases), *desired.withdrawn]
        ):
            name = records[identity].get("name")
            if name is None or (self._worker.is_busy and name == self._in_hand):
                continue
            if records.status(identity) not in (*PASSED, *RUNNING):
                continue
            try:
                stored = self._actions.stored(name)
            except EdgeqError:  # damaged; the daemon mends it, and its next state leads here again
                continue
            records.upgrade(identity, stored)
            if records.status(identity) in RUNNING and stored.live != (own := records[identity]["stored"]):
                if stored.rolled_back == own:
                    records.note(identity, "reverted", message="It was rolled back on the device.")
                    records.revive(name, stored)
                else:
                    records.note(identity, "replaced")

    def _work(self, identity: str, step: Callable[[], None], on_error: str = "failed") -> None:
        def run() -> None:
            try:
                step()
            except Exception as error:
                if not self._is_stopping and self._records.status(identity) not in GIVEN_UP:
                    self._give_up_on(identity, on_error, message=explain(error))

        self._in_hand = self._records[identity]["name"]
        self._worker.start(run)

    def _give_up_on(self, identity: str, status: str, **facts: object) -> None:
        with suppress(EdgeqError, OSError):
            self._actions.discard(self._records[identity]["name"])
        self._records.note(identity, status, **facts)

    def _is_wanted(self, release: DesiredRelease) -> bool:
        is_desired = any(each.id == release.id for each in self._ledger.desired.releases)
        return is_desired and self._records.status(release.id) not in GIVEN_UP

    def _advance_release(self, release: DesiredRelease) -> None:
        records = self._records
        if records.status(release.id) in (*PASSED, "replaced") and self._is_in_store(release):
            # It may have been halted while this device was off or cut off.
            self._link.after_backlog(partial(self._switch_if_wanted, release))
            return
        if records.status(release.id) not in ("fetching", "building"):
            records.start(release, "It is gone from the store." if records.status(release.id) else "")
        try:
            missing = self._transfers.missing(release)
            if not missing:
                self._work(release.id, partial(self._build, release))
                return
            self._transfers.make_room(release, self._ledger.desired.releases)
            path, finished = self._transfers.path(missing[0]), partial(self._on_download, release)
            self.download = Download(self._loop, self._link, self._settings, missing[0], path, finished)
        except (EdgeqError, OSError) as error:
            self._on_download(release, error)

    def _stored(self, name: str) -> Stored:
        try:
            return self._actions.stored(name)
        except EdgeqError:  # staging the release again mends it
            return Stored()

    def _is_in_store(self, release: DesiredRelease) -> bool:
        stored, own = self._stored(release.name), self._records[release.id].get("stored")
        is_built = stored.staged == own and self._records.status(release.id) in PASSED
        return own is not None and (is_built or own in (stored.live, stored.previous))

    def _on_download(self, release: DesiredRelease, error: Exception | None) -> None:
        self.download = None
        if error and not isinstance(error, FileNotFoundError):  # what was deleted is fetched again
            self._records.note(release.id, "failed", message=str(error)[:MAX_TEXT])
        self._loop.call(self._worker.after_each)

    def _switch_if_wanted(self, release: DesiredRelease) -> None:
        is_free = not (self._worker.is_busy or self._is_stopping or self.download)
        if is_free and self._is_wanted(release) and self._records.status(release.id) in (*PASSED, "replaced"):
            self._work(release.id, partial(self._switch, release))

    def _watch(self, release: DesiredRelease) -> None:
        """Start its probation, or after a restart start it over."""
        record, terms = self._records[release.id], release.probation
        is_due = record.get("baseline") and record["status"] in RUNNING and release.id not in self._objections
        if terms and is_due and release.id not in self._watches:
            first, baseline = self._actions.calls(release.name), Calls(**record["baseline"])
            self._watches[release.id] = Watch(terms, release.gates, baseline, first, time.monotonic())
            self._loop.later(WATCH_EVERY_S, partial(self._look_in_on, release))

    def _look_in_on(self, release: DesiredRelease) -> None:
        watch = self._watches.pop(release.id)
        if self._is_stopping or self._records.status(release.id) not in RUNNING:
            return
        if objection := watch.objection(self._actions.calls(release.name), time.monotonic()):
            self._objections[release.id] = f"It failed its probation. {objection}"
            self._worker.after_each()
        elif watch.is_over:
            self._records.note(release.id, "live", baseline=None, is_proven=True)
        else:
            self._watches[release.id] = watch
            self._loop.later(WATCH_EVERY_S, partial(self._look_in_on, release))

    def _build(self, release: DesiredRelease) -> None:
        """On the worker's thread, as are the steps below."""
        record, built = self._records[release.id], self._stored(release.name).staged_variants
        attempts = 1 if built > record.get("built", built) else record["attempts"] + 1
        if attempts > MAX_ATTEMPTS:
            raise EdgeqError(f"It arrived damaged or was interrupted {MAX_ATTEMPTS} times. Deploy it again.")
        self._records.note(release.id, "building", attempts=attempts, built=built)
        self._building, was_dropped = release.id, False

        def is_wanted() -> bool:
            nonlocal was_dropped
            was_dropped = was_dropped or not self._is_wanted(release)
            return not was_dropped

        try:
            if self._are_files_whole(release):
                self._stage_and_judge(release, is_wanted)
        except (EdgeqError, OSError) as error:
            was_deleted = isinstance(error, Removed) or self._transfers.missing(release)  # so it starts over
            if is_wanted() and not was_deleted:
                raise
        finally:
            self._building = None
        if was_dropped and not self._is_stopping:
            status = self._records[release.id]["status"]
            self._give_up_on(release.id, status if status in GIVEN_UP else "replaced")

    def _are_files_whole(self, release: DesiredRelease) -> bool:
        for blob in release.blobs:
            if sha256_of(self._transfers.path(blob)) != blob.sha256:
                self._transfers.path(blob).unlink()
                return False
        return True

    def _stage_and_judge(self, release: DesiredRelease, is_wanted: Callable[[], bool]) -> None:
        staged = self._actions.stage(release.name, self._transfers.files(release), is_wanted)
        # A release that has run here before is not measured against whatever stands in for it now.
        has_run = "replaces" in self._records[release.id]
        live_ms = None if has_run else active_latency_ms(self._reporter.latest_state, release.name)
        verdict = check_gates(staged, release.gates, live_ms)
        figures = {key: getattr(verdict, key) for key in FIGURES}
        if not is_wanted():
            return
        if verdict.objection:
            self._give_up_on(release.id, "rejected", message=verdict.objection[:MAX_TEXT], **figures)
        else:
            self._records.note(release.id, "ready", stored=staged["release"], message="", **figures)

    def _switch(self, release: DesiredRelease) -> None:
        records = self._records
        if not self._is_in_store(release):
            return
        if records.status(release.id) != "switching":
            live = self._stored(release.name).live
            is_known = records[release.id].get("is_proven") or live == records[release.id]["stored"]
            needs_watching = release.probation and not is_known
            baseline = asdict(self._actions.calls(release.name)) if needs_watching else None
            if baseline:
                del baseline["wrong"]  # an earlier edgeq could not read the record
            records.note(release.id, "switching", replaces=live, baseline=baseline)
        record = records[release.id]
        try:
            self._actions.activate(release.name, record["stored"])
        except (EdgeqError, OSError):
            if self._is_in_store(release):
                raise
            return
        # Where no application is calling, no wave waits for one. The device still watches.
        is_in_use = record["baseline"] and record["baseline"]["rate_hz"] is not None
        records.note(release.id, "probation" if is_in_use else "live")

    def _revert(self, identity: str) -> None:
        record = self._records[identity]
        name, stored = record["name"], self._actions.stored(record["name"])
        has_switched = record["status"] in ("switching", *RUNNING) and stored.live == record.get("stored")
        if has_switched and record["replaces"] != stored.live:
            if record["replaces"] and stored.previous:
                self._actions.roll_back(name)
            else:
                self._actions.remove(name)
        if objection := self._objections.get(identity):
            self._records.note(identity, "failed", message=objection[:MAX_TEXT])
        elif record["status"] in ("building", *PASSED):
            self._give_up_on(identity, "reverted")
        else:
            self._records.note(identity, "reverted")
