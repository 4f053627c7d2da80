"""Keep the device at the desired state. Every step follows from that state and from what is on disk."""

from __future__ import annotations

import logging
from pathlib import Path

from edgeq.fleet.actions import Actions, Document
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.release_records import ReleaseRecords
from edgeq.fleet.device.releases import Releases
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.device.setter import Setter
from edgeq.fleet.device.worker import Worker
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop, Spawn
from edgeq.fleet.orders import Desired
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import Rejected

log = logging.getLogger(__name__)


class Convergence:
    """Settings have a worker of their own, so that a pin does not wait for a transfer or a build."""

    def __init__(
        self,
        loop: Loop,
        spawn: Spawn,
        link: Link,
        settings: FleetSettings,
        folder: Path,
        ledger: Ledger,
        reporter: DeviceReporter,
        actions: Actions,
    ) -> None:
        self._ledger, self._reporter = ledger, reporter
        self._records = ReleaseRecords(ledger, reporter)
        self._setter = Setter(Worker(loop, spawn, self.advance), ledger, reporter, actions)
        worker = Worker(loop, spawn, self.advance)
        self.releases = Releases(
            loop, worker, link, settings, folder, ledger, self._records, reporter, actions
        )
        self._is_stopping = False

    def summary(self) -> Document:
        return {
            "revision": self._ledger.entries.applied_revision,
            "settings_revision": self._setter.revision,
            "unmet_settings": self._setter.unmet(),
            "desired_releases": [release.id for release in self._ledger.desired.releases],
            "releases": self._records.summary(),
        }

    def has_taken(self, sha256: str) -> bool:
        """The first edgeq kept only the parts that it knew, so after an upgrade the order is read again."""
        entries = self._ledger.entries
        return sha256 == entries.desired_sha256 and "settings" in entries.desired

    def take(self, order: Document, keys: dict[str, str], sha256: str) -> None:
        desired = Desired.from_json(order)
        if (
            desired.revision <= self._ledger.desired.revision
            and sha256 != self._ledger.entries.desired_sha256
        ):
            raise Rejected("replayed")
        # On a disk that takes no writes a halt must still be obeyed, and the broker retains the order.
        with self._ledger.change(must_write=False) as entries:
            entries.desired, entries.desired_sha256, entries.keys = desired.to_json(), sha256, keys
            entries.applied_settings = [
                each.id for each in desired.settings if each.id in entries.applied_settings
            ]
            ReleaseRecords.prune(entries, desired)
        log.info("fleet: took the desired state of revision %d", desired.revision)
        self.advance()

    def advance(self) -> None:
        # The first state comes once the daemon has checked its store.
        if self._is_stopping or not self._reporter.latest_state:
            return
        self._ledger.restore_file()
        are_settings_done = self._setter.advance()
        # A removal comes before a release that takes the same name.
        are_releases_done = self.releases.advance(may_start=are_settings_done)
        revision = self._ledger.desired.revision
        if are_settings_done and are_releases_done and self._ledger.entries.applied_revision != revision:
            with self._ledger.change(must_write=False) as entries:
                entries.applied_revision = revision
            self._reporter.state_changed()

    def stop(self) -> None:
        """From any thread."""
        self._is_stopping = True
        self.releases.stop()
