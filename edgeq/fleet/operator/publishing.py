"""The operator at work: it signs orders, and keeps on the broker what devices need in order to converge."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from edgeq.fleet.operator.changes import Change, RolloutPlan
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.journal import Journal
from edgeq.fleet.operator.session import BrokerSession, Message
from edgeq.fleet.operator.targets import Member
from edgeq.fleet.operator.uploads import Uploads
from edgeq.fleet.orders import GIVEN_UP, RUNNING, Blob
from edgeq.fleet.signing import Signer
from edgeq.fleet.wire import Document, is_name
from edgeq.progress import Progress

KINDS = ("status", "state", "result", "blob")  # what a session must hear in order to steer
DISTRUST = "It does not trust this key. Add the key to its 'trusted_keys'."


class FleetOperator:
    def __init__(
        self,
        home: Home,
        signer: Signer,
        journal: Journal,
        session: BrokerSession,
        show: Callable[[Progress], None],
    ) -> None:
        self.home, self.signer, self.journal, self.session, self.show = home, signer, journal, session, show
        self.uploads = Uploads(session, home.blobs / session.fleet)

    def device(self, name: str) -> Device:
        return self.session.devices.get(name) or Device(name)

    def order(self, device: str, kind: str, content: Document) -> Message:
        payload = self.signer.sign({"fleet": self.session.fleet, "device": device, "kind": kind, **content})
        return Message(self.session.topic(device, kind), payload, retain=kind == "desired")

    def objection_of(self, name: str, revision: int) -> str | None:
        """Why the device would refuse a desired state, which it does in silence."""
        if self.is_distrusted_by(name):
            return DISTRUST
        is_ahead = self.device(name).taken_revision >= revision
        return "It has a later revision. Check this machine's clock." if is_ahead else None

    def is_distrusted_by(self, name: str) -> bool:
        trusted = self.device(name).state.keys
        own = {self.signer.public_key, *(handover.giver for handover in self.signer.handovers)}
        return trusted is not None and own.isdisjoint(trusted)

    def rollouts_on(self, devices: Sequence[str]) -> Iterator[tuple[Change[RolloutPlan], str]]:
        """Each unfinished rollout to any of these devices, with the first such device."""
        for change in self.journal.unfinished_rollouts():
            taking = {
                name for name, each in self.journal.outcomes(change).items() if each.status != "forgotten"
            }
            if shared := taking.intersection(devices):
                yield change, min(shared)

    def publish(self, devices: Sequence[str], every_file: bool = False) -> None:
        """Their desired states, and before those the files."""
        while devices:
            self.uploads.publish(self._files(devices, every_file))
            table = self.journal.table()
            sent = table.revisions()
            self.session.deliver(
                self.order(name, "desired", vars(table.share(name).desired) | {"revision": sent[name]})
                for name in devices
                if name in sent  # or it was forgotten
            )
            # Another process may have revised one meanwhile, and the broker retains whichever came last.
            latest = self.journal.table().revisions()
            devices = [name for name in devices if latest.get(name) != sent.get(name)]

    def catch_up(self) -> list[str]:
        """Serve the devices that are new, or whose tags or edgeq have changed. Returns those served."""
        members = {
            name: Member(tuple(filter(is_name, device.state.tags)), device.state.protocol)
            for name, device in self.session.devices.items()
            if device.state.keys and not self.is_distrusted_by(name)
        }
        self.publish(served := self.journal.enrol(members))
        return served

    def publish_to_those_behind(self) -> None:
        revisions = self.journal.table().revisions().items()
        self.publish([name for name, revision in revisions if self.device(name).state.revision < revision])

    def tidy(self) -> None:
        """Keep the files of the releases that still count, on the broker and on this machine."""
        with self.home.planning():
            releases = [target.release for target in self.journal.prune() if target.release]
            releases += [change.plan.release for change in self.journal.unfinished_rollouts()]
            self.uploads.clear_all_but({blob for release in releases for blob in release.blobs})

    def _files(self, devices: Sequence[str], every_file: bool) -> set[Blob]:
        """Those of a release that a device runs already, and of its fallback, are taken to be there."""
        table, needed = self.journal.table(), set()
        for name in table.members.keys() & devices:
            desired, device = table.share(name).desired, self.device(name)
            statuses = {release.name: device.release(release.id).status for release in desired.releases}
            releases = [each for each in desired.releases if every_file or statuses[each.name] not in RUNNING]
            releases += [each for each in desired.fallbacks if every_file or statuses[each.name] in GIVEN_UP]
            needed |= {(release, table.members[name].protocol) for release in releases}
        return {blob for release, protocol in needed for blob in release.as_fetched(protocol).blobs}
