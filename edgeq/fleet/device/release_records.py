"""How far each release has come on this device, as the ledger keeps it and the operator is told."""

from __future__ import annotations

import logging

from edgeq.fleet.actions import Document, Stored
from edgeq.fleet.device.ledger import Entries, Ledger
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.orders import GIVEN_UP, PASSED, RUNNING, Desired, DesiredRelease

MAX_OLD_RECORDS = 8
FIGURES = ("quality", "quality_basis", "latency_ms")
REPORTED = ("name", "label", "status", "message", *FIGURES)

log = logging.getLogger(__name__)


class ReleaseRecords:
    """Besides what is reported, a record holds the store's ids of the release (`stored`) and of the
    one that it `replaces`, the failed `attempts`, and the applications' `baseline` during probation."""

    def __init__(self, ledger: Ledger, reporter: DeviceReporter) -> None:
        self._ledger, self._reporter = ledger, reporter

    def __getitem__(self, identity: str) -> Document:
        return self._ledger.entries.releases.get(identity, {})

    def status(self, identity: str) -> str | None:
        return self[identity].get("status")

    def running(self) -> list[str]:
        return [key for key, record in self._ledger.entries.releases.items() if record["status"] in RUNNING]

    def summary(self) -> Document:
        records = self._ledger.entries.releases.items()
        summary = {identity: {k: record[k] for k in REPORTED if k in record} for identity, record in records}
        for release in self._ledger.desired.releases:  # the first edgeq recorded no label
            summary.get(release.id, {})["label"] = release.label
        return summary

    def start(self, release: DesiredRelease, message: str = "") -> None:
        facts = {"name": release.name, "label": release.label, "sha256": release.model.sha256}
        self.note(release.id, "fetching", message=message, attempts=0, **facts)

    def note(self, identity: str, status: str, **facts: object) -> None:
        before = self.status(identity)
        with self._ledger.change(must_write=status == "switching") as entries:
            record = entries.releases.setdefault(identity, {})
            record.update(facts, status=status)
            for key, other in entries.releases.items():
                is_rival = key != identity and other["name"] == record["name"]
                if status in RUNNING and is_rival and other["status"] in RUNNING:
                    other["status"] = "replaced"
        if status != before:
            message = f"Release {identity}: {status}. {record.get('message', '')}".strip()
            log.info("fleet: %s: %s", record["name"], message)
            if status in ("live", *GIVEN_UP):
                self._reporter.event({"kind": "release", "model": record["name"], "message": message})
            self._reporter.state_changed()

    def revive(self, name: str, stored: Stored) -> None:
        """After a rollback on the device, the release that was replaced runs again."""
        for identity, record in reversed(self._ledger.entries.releases.items()):
            if (record["name"], record["status"], record.get("stored")) == (name, "replaced", stored.live):
                self.note(identity, "live")
                return

    def upgrade(self, identity: str, stored: Stored) -> None:
        """The first edgeq knew a release only by its model's hash, and kept `previous` as a hash too."""
        record = self[identity]
        if "stored" in record or record.get("status") not in (*PASSED, "live"):
            return
        if record["status"] != "ready" and stored.sha256 == record["sha256"]:
            replaces = record.get("previous") and (stored.previous or stored.live)
            self.note(identity, "live", stored=stored.live, replaces=replaces)
        elif self._was_undone_by_a_command(identity):
            self.note(identity, "reverted", stored=None, message="The operator's command undid it.")
        else:
            self.note(identity, "replaced", stored=None)

    def _was_undone_by_a_command(self, identity: str) -> bool:
        """That edgeq's operator goes on naming a release after `remove` or `rollback`."""
        name = self[identity]["name"]
        return any(release.id == identity for release in self._ledger.desired.releases) and any(
            each["command"] in ("remove", "rollback")
            and each["arguments"] == [name]
            and each["status"] == "done"
            for each in self._ledger.entries.commands.values()
        )

    @staticmethod
    def prune(entries: Entries, desired: Desired) -> None:
        wanted = {release.id for release in desired.releases}
        old = [
            key
            for key, record in entries.releases.items()
            if key not in wanted and record["status"] not in RUNNING
        ]
        for key in old[:-MAX_OLD_RECORDS]:
            del entries.releases[key]
