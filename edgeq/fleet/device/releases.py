"""Bring each model to its desired release, one step at a time: revert, fetch, build, judge, switch.

The next step is always worked out from the ledger and the store, so a restart carries on unaided,
and a model that is removed or replaced on the device comes back.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from edgeq.errors import EdgeqError
from edgeq.fleet.actions import Stored
from edgeq.fleet.device.download import Download
from edgeq.fleet.device.gates import check_gates
from edgeq.fleet.device.probation import Watch
from edgeq.fleet.device.release_records import ReleaseRecords
from edgeq.fleet.device.transfers import Transfers
from edgeq.fleet.device.wiring import Wiring, Worker, explain
from edgeq.fleet.loop import Task
from edgeq.fleet.orders import GIVEN_UP, PASSED, RUNNING, DesiredRelease
from edgeq.fleet.wire import MAX_TEXT, PROTOCOL
from edgeq.store.removal import Removed

MAX_ATTEMPTS = 5  # in a row that finish nothing: a release that keeps taking the device down is given up
WATCH_EVERY_S = 0.5


class Releases:
    def __init__(self, wiring: Wiring, converge: Task) -> None:
        self.download: Download | None = None
        self.is_stopping = False
        self.records = ReleaseRecords(wiring)
        self._wiring, self._ledger, self._actions = wiring, wiring.ledger, wiring.actions
        self._worker = Worker(wiring, converge)
        self._transfers = Transfers(wiring.folder / "transfers", wiring.settings.max_transfer_bytes)
        self._in_hand: str | None = None  # the model that the worker has
        self._building: str | None = None  # the release whose attempt is counted
        self._watched: set[str] = set()
        self._objections: dict[str, str] = {}  # why a release failed its probation

    def advance(self, may_start: bool) -> bool:
        """Whether nothing is left to do."""
        for name in {record.name for record in self._ledger.entries.releases.values()}:
            if not (self._worker.is_busy and name == self._in_hand):
                with suppress(EdgeqError):  # the daemon mends damage, and its next state leads here again
                    self.records.compare_with(name, self._actions.stored(name))
        wanted = self._wanted()
        for release in wanted:
            self._watch(release)
        if self._worker.is_busy or not may_start:
            return False
        for identity in (*self._objections, *self._ledger.desired.withdrawn):
            if self.records[identity].status not in (None, *GIVEN_UP):
                self._work(identity, partial(self._revert, identity), "stuck")
                return False
        self._objections.clear()
        due = [each.as_fetched(PROTOCOL) for each in wanted if self.records[each.id].status not in RUNNING]
        if self.download and not (due and self.download.blob in due[0].blobs):
            self.download.stop()
            self.download = None
        if not due:
            self._transfers.clear()
        elif not self.download:
            self._advance_release(due[0], due)
        return not due

    def give_up(self, name: str) -> None:
        """From any thread: do not bring this model back."""
        for release in self._ledger.desired.releases:
            if release.name == name:
                message = "The operator removed the model."
                self.records.note(release.id, "reverted", name=name, message=message, was_left=False)

    def stop(self) -> None:
        """From any thread. A build that the daemon's own stop ends is no failure."""
        self.is_stopping = True
        if (identity := self._building) and (record := self.records[identity]).status == "building":
            self.records.note(identity, "building", attempts=record.attempts - 1)

    def _wanted(self) -> list[DesiredRelease]:
        """The desired releases, and then the stand-ins for those that this device has given up."""
        releases = self._ledger.desired.releases
        given_up = [each for each in releases if self.records[each.id].status in GIVEN_UP]
        stand_ins = filter(None, map(self._stand_in, given_up))
        return [*(each for each in releases if each not in given_up), *stand_ins]

    def _stand_in(self, given_up: DesiredRelease) -> DesiredRelease | None:
        """Rather than have no model: the fallback, or else what was left for a model that is now gone."""
        live = self._stored(given_up.name).live
        fallbacks = [each for each in self._ledger.desired.fallbacks if each.name == given_up.name]
        for release in (*fallbacks, given_up):
            record = self.records[release.id]
            is_open = record.status not in GIVEN_UP and live in (None, record.stored)
            if is_open or (record.was_left and live is None):
                return release
        return None

    def _is_wanted(self, release: DesiredRelease) -> bool:
        return any(each.id == release.id for each in self._wanted())

    def _work(self, identity: str, step: Task, on_error: str = "failed") -> None:
        def run() -> None:
            try:
                step()
            except Exception as error:
                if not self.is_stopping and self.records[identity].status not in GIVEN_UP:
                    self._give_up_on(identity, on_error, message=explain(error))

        self._in_hand = self.records[identity].name
        self._worker.start(run)

    def _give_up_on(self, identity: str, status: str | None, **facts: object) -> None:
        with suppress(EdgeqError, OSError):
            self._actions.discard(self.records[identity].name)
        self.records.note(identity, status, **facts)

    def _advance_release(self, release: DesiredRelease, due: list[DesiredRelease]) -> None:
        status, wiring = self.records[release.id].status, self._wiring
        if status in (*PASSED, "replaced") and self._is_in_store(release):
            # It may have been halted while this device was off or cut off.
            wiring.link.after_backlog(partial(self._switch_if_wanted, release))
            return
        if status not in ("fetching", "building"):
            facts = {"name": release.name, "label": release.label, "sha256": release.model.sha256}
            message = "It is gone from the store." if status else ""
            self.records.note(release.id, "fetching", message=message, attempts=0, was_left=False, **facts)
        try:
            if not (missing := self._transfers.missing(release)):
                self._work(release.id, partial(self._build, release))
                return
            self._transfers.make_room(release, due)
            path, finished = self._transfers.path(missing[0]), partial(self._on_download, release)
            self.download = Download(wiring, missing[0], path, finished)
        except (EdgeqError, OSError) as error:
            self._on_download(release, error)

    def _stored(self, name: str) -> Stored:
        try:
            return self._actions.stored(name)
        except EdgeqError:  # staging the release again mends it
            return Stored()

    def _is_in_store(self, release: DesiredRelease) -> bool:
        stored, record = self._stored(release.name), self.records[release.id]
        is_built = stored.staged == record.stored and record.status in PASSED
        return record.stored is not None and (is_built or record.stored in (stored.live, stored.previous))

    def _on_download(self, release: DesiredRelease, error: Exception | None) -> None:
        self.download = None
        if error and not isinstance(error, FileNotFoundError):  # what was deleted is fetched again
            self.records.note(release.id, "failed", message=str(error)[:MAX_TEXT])
        self._wiring.loop.call(self._worker.after_each)

    def _switch_if_wanted(self, release: DesiredRelease) -> None:
        is_free = not (self._worker.is_busy or self.is_stopping or self.download)
        if is_free and self._is_wanted(release) and self.records[release.id].status in (*PASSED, "replaced"):
            self._work(release.id, partial(self._switch, release))

    def _watch(self, release: DesiredRelease) -> None:
        """Start its probation, or after a restart start it over."""
        record, terms = self.records[release.id], release.probation
        is_new = release.id not in (*self._watched, *self._objections)
        if terms and record.baseline and record.status in RUNNING and is_new:
            first = self._actions.calls(release.name)
            self._watched.add(release.id)
            self._look_in_on(release, Watch(terms, release.gates, record.baseline, first, time.monotonic()))

    def _look_in_on(self, release: DesiredRelease, watch: Watch) -> None:
        calls, record = self._actions.calls(release.name), self.records[release.id]
        # The store is read last: in the midst of a switch, those calls were already another release's.
        is_live = record.status in RUNNING and self._stored(release.name).live == record.stored
        if is_live and not self.is_stopping:
            if objection := watch.objection(calls, time.monotonic()):
                self._objections[release.id] = f"It failed its probation. {objection}"[:MAX_TEXT]
                self._wiring.loop.call(self._worker.after_each)
            elif watch.is_over:
                self.records.note(release.id, "live", baseline=None, is_proven=True)
            else:
                self._wiring.loop.later(WATCH_EVERY_S, partial(self._look_in_on, release, watch))
                return
        self._watched.remove(release.id)

    def _build(self, release: DesiredRelease) -> None:
        """On the worker's thread, as are the steps below."""
        record, built = self.records[release.id], self._stored(release.name).staged_variants
        attempts = 1 if built > record.built else record.attempts + 1
        if attempts > MAX_ATTEMPTS:
            raise EdgeqError(f"It arrived damaged or was interrupted {MAX_ATTEMPTS} times. Deploy it again.")
        self.records.note(release.id, "building", attempts=attempts, built=built)
        self._building, was_dropped = release.id, False

        def is_wanted() -> bool:
            nonlocal was_dropped
            was_dropped = was_dropped or not self._is_wanted(release)
            return not was_dropped

        try:
            if self._transfers.verify(release):
                self._stage_and_judge(release, is_wanted)
        except (EdgeqError, OSError) as error:
            was_deleted = isinstance(error, Removed) or self._transfers.missing(release)  # so it starts over
            if is_wanted() and not was_deleted:
                raise
        finally:
            self._building = None
        if was_dropped and not self.is_stopping:
            status = self.records[release.id].status
            self._give_up_on(release.id, status if status in GIVEN_UP else "replaced")

    def _stage_and_judge(self, release: DesiredRelease, is_wanted: Callable[[], bool]) -> None:
        ladder = self._actions.stage(release.name, self._transfers.files(release), is_wanted)
        # A release that has passed here before is not measured against whatever stands in for it now.
        live_ms = None if self.records[release.id].stored else self._stored(release.name).latency_ms
        verdict = check_gates(ladder, release.gates, live_ms)
        if not is_wanted():
            return
        if verdict.message:
            self._give_up_on(release.id, "rejected", **vars(verdict))
        else:
            self.records.note(release.id, "ready", stored=ladder.release, **vars(verdict))

    def _switch(self, release: DesiredRelease) -> None:
        if not self._is_in_store(release):
            return
        if (record := self.records[release.id]).status != "switching":
            live = self._stored(release.name).live
            needs_watching = release.probation and not (record.is_proven or live == record.stored)
            baseline = self._actions.calls(release.name) if needs_watching else None
            self.records.note(release.id, "switching", replaces=live, baseline=baseline)
        try:
            self._actions.activate(release.name, record.stored or "")
        except (EdgeqError, OSError):
            if self._is_in_store(release):
                raise
            return
        # Where no application is calling, no wave waits for one. The device still watches.
        baseline = self.records[release.id].baseline
        self.records.note(release.id, "probation" if baseline and baseline.rate_hz is not None else "live")

    def _revert(self, identity: str) -> None:
        record = self.records[identity]
        stored = self._actions.stored(record.name)
        has_switched = record.status in ("switching", *RUNNING) and stored.live == record.stored
        if has_switched and record.replaces != stored.live:
            if record.replaces and stored.previous:
                self._actions.roll_back(record.name)
            else:
                self._actions.remove(record.name)
        if objection := self._objections.get(identity):
            self.records.note(identity, "failed", message=objection, was_left=bool(record.replaces))
        elif record.status in ("building", *PASSED):
            self._give_up_on(identity, "reverted")
        else:
            self.records.note(identity, "reverted")
