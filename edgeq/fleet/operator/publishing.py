"""Put on the broker what devices need in order to converge: their desired states, and the files."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from edgeq.fleet.operator.intents import KEPT_RELEASES, OWN, intent_of
from edgeq.fleet.operator.session import Message
from edgeq.fleet.operator.standing import Member, catch_up, standing_orders
from edgeq.fleet.operator.tracking import FleetOperator
from edgeq.fleet.operator.uploads import Uploads
from edgeq.fleet.orders import RUNNING, Blob


class Publisher:
    def __init__(self, operator: FleetOperator) -> None:
        self.missing_files: set[Path] = set()  # that devices need, and this machine no longer has
        self._operator, self._journal = operator, operator.journal
        self._uploads = Uploads(operator.session, operator.blobs)

    def publish(self, devices: Sequence[str], every_file: bool = False) -> None:
        """The files come first. Those of a release that a device runs already are taken to be there."""
        while devices:
            needed = {
                identity
                for device in devices
                for identity in self._desired_releases(device)
                if every_file or self._operator.device(device).release_status(identity) not in RUNNING
            }
            self.missing_files.update(self._uploads.publish(self._blobs(needed)))
            sent: dict[str, int] = {}
            self._operator.session.deliver(self._orders(devices, sent))
            # Another process may have revised one meanwhile, and the broker retains whichever came last.
            latest = self._journal.revisions()
            devices = [
                device for device, revision in sent.items() if latest.get(device, revision) != revision
            ]

    def catch_up(self) -> list[str]:
        """Send the standing orders to devices that were enrolled after them. Returns those devices."""
        operator = self._operator
        members = {
            name: Member(device.tags, device.protocol)
            for name, device in operator.session.devices.items()
            if device.state and not operator.is_distrusted_by(name)
        }
        newcomers = catch_up(self._journal, members)
        self.publish(newcomers)
        return newcomers

    def publish_to_those_behind(self) -> None:
        revisions, device = self._journal.revisions(), self._operator.device
        self.publish([name for name, revision in revisions.items() if device(name).revision < revision])

    def restock(self) -> None:
        """For a broker that may have lost all that it retained. Any device may be wiped tomorrow."""
        self.publish(list(self._journal.revisions()), every_file=True)

    def tidy(self) -> None:
        """Keep on the broker the files of desired releases, and on this machine those of the ones before."""
        with self._operator.home.planning():
            with self._journal.transaction():
                desired, spare = self._releases_in_use()
                self._journal.keep_releases(desired | spare)
                self._journal.prune()
            self._uploads.clear_all_but(self._blobs(desired), self._blobs(spare))

    def _releases_in_use(self) -> tuple[set[str], set[str]]:
        rollouts = {change.id for change in self._journal.changes("rollout") if change.is_unfinished}
        desired, spare = set(rollouts), {order.release or OWN for order in standing_orders(self._journal)}
        for device in self._journal.revisions():
            for identities in intent_of(self._journal, device).releases.values():
                desired.add(identities[-1])
                # A halt makes the one before the last desired again, with its own way back.
                spare.update(identities if identities[-1] in rollouts else identities[-KEPT_RELEASES:])
        return desired - {OWN}, spare - {OWN}

    def _desired_releases(self, device: str) -> Iterator[str]:
        intent = intent_of(self._journal, device)
        return filter(None, map(intent.release_of, intent.releases))

    def _blobs(self, identities: Collection[str]) -> set[Blob]:
        return {blob for identity in identities for blob in self._journal.release(identity).blobs}

    def _orders(self, devices: Sequence[str], sent: dict[str, int]) -> Iterator[Message]:
        for device in devices:
            if (intent := intent_of(self._journal, device)).revision:  # or it was forgotten
                sent[device] = intent.revision
                yield self._operator.order(device, "desired", intent.desired(self._journal).to_json())
