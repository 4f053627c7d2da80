"""How far each release has come on this device, as the ledger keeps it and the operator is told."""

from __future__ import annotations

import logging
from dataclasses import fields, replace
from typing import Any

from edgeq.fleet.actions import Stored
from edgeq.fleet.device.ledger import ReleaseRecord
from edgeq.fleet.device.wiring import Wiring
from edgeq.fleet.orders import GIVEN_UP, PASSED, RUNNING
from edgeq.fleet.reports import ReleaseState

log = logging.getLogger(__name__)


class ReleaseRecords:
    def __init__(self, wiring: Wiring) -> None:
        self._ledger, self._reporter = wiring.ledger, wiring.reporter

    def __getitem__(self, identity: str) -> ReleaseRecord:
        return self._ledger.entries.releases.get(identity) or ReleaseRecord()

    def summary(self) -> dict[str, ReleaseState]:
        summary = {
            identity: ReleaseState(*(getattr(record, each.name) for each in fields(ReleaseState)))
            for identity, record in self._ledger.entries.releases.items()
        }
        for release in self._ledger.desired.releases:  # the first edgeq recorded no label
            summary.get(release.id, ReleaseState()).label = release.label
        return summary

    def note(self, identity: str, status: str | None, **facts: Any) -> None:
        before = self[identity].status
        with self._ledger.change(must_write=status == "switching") as entries:
            record = entries.releases[identity] = replace(self[identity], status=status, **facts)
            for key, other in entries.releases.items():
                is_rival = key != identity and other.name == record.name
                if is_rival and status in RUNNING and other.status in RUNNING:
                    entries.releases[key] = replace(other, status="replaced")
        if status != before:
            message = f"Release {identity}: {status}. {record.message}".strip()
            log.info("fleet: %s: %s", record.name, message)
            if status in ("live", *GIVEN_UP):
                self._reporter.event({"kind": "release", "model": record.name, "message": message})
            self._reporter.state_changed()

    def compare_with(self, name: str, stored: Stored) -> None:
        """The ledger says what was done. Only the store says what runs now."""
        identities = [key for key, record in self._ledger.entries.releases.items() if record.name == name]
        for identity in identities:
            if self[identity].stored is None and self[identity].status in (*PASSED, "live"):
                self._upgrade(identity, stored)
            if (record := self[identity]).status not in RUNNING or stored.live == record.stored:
                continue
            if stored.rolled_back == record.stored:
                self.note(identity, "reverted", message="It was rolled back on the device.", was_left=True)
            else:
                self.note(identity, "replaced")
        # After a rollback or a failed probation, the release that was replaced runs again.
        live = [key for key in identities if stored.live and self[key].stored == stored.live]
        replaced = [key for key in live if self[key].status == "replaced"]
        if replaced and not any(self[key].status in (*PASSED, *RUNNING) for key in live):
            self.note(replaced[-1], "live")

    def _upgrade(self, identity: str, stored: Stored) -> None:
        """The first edgeq knew a release only by its model's hash."""
        record = self[identity]
        if record.status != "ready" and stored.sha256 == record.sha256:
            replaces = record.previous and (stored.previous or stored.live)
            self.note(identity, "live", stored=stored.live, replaces=replaces)
        elif self._was_undone_by_a_command(identity):
            self.note(identity, "reverted", message="The operator's command undid it.")
        else:
            self.note(identity, "replaced")

    def _was_undone_by_a_command(self, identity: str) -> bool:
        """That edgeq's operator goes on naming a release after `remove` or `rollback`."""
        return any(release.id == identity for release in self._ledger.desired.releases) and any(
            each.command in ("remove", "rollback")
            and (each.arguments, each.status) == ((self[identity].name,), "done")
            for each in self._ledger.entries.commands.values()
        )
