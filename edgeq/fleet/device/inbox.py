"""The one door for orders and chunks. What does not pass is counted and changes nothing."""

from __future__ import annotations

import hashlib
import logging
import time
from collections import Counter

from edgeq.fleet.device.commands import Commands
from edgeq.fleet.device.rate_limit import TokenBucket
from edgeq.fleet.device.releases import Releases
from edgeq.fleet.device.setter import Setter
from edgeq.fleet.device.wiring import Wiring
from edgeq.fleet.orders import Command, Desired
from edgeq.fleet.parsing import parse
from edgeq.fleet.signing import open_order
from edgeq.fleet.wire import PROTOCOL, SHARED_CHUNKS, Chunk, Document, Rejected, decode, split_topic

ORDERS_PER_SECOND = 20
ORDER_BURST = 200
LONGEST_COUNT_DELAY_S = 600.0

log = logging.getLogger(__name__)


class Inbox:
    def __init__(self, wiring: Wiring) -> None:
        self._loop, self._settings = wiring.loop, wiring.settings
        self._ledger, self._reporter = wiring.ledger, wiring.reporter
        # Settings have a worker of their own, so that a pin does not wait for a transfer or a build.
        self._setter, self.releases = Setter(wiring, self.converge), Releases(wiring, self.converge)
        self._commands = Commands(wiring, self.releases.give_up)
        self._rate_limit = TokenBucket(ORDERS_PER_SECOND, ORDER_BURST)
        self._rejected: Counter[str] = Counter()
        self._count_delay_s = 0.1
        self._count_is_due = False
        if self._settings.trusted_keys:
            self._loop.call(self._commands.resume)

    def summary(self) -> Document:
        entries = self._ledger.entries
        return {
            "protocol": PROTOCOL,
            "epoch": entries.epoch,
            "keys": sorted(set(self._keys().values())),
            "commands": self._commands.summary(),
            "revision": entries.applied_revision,
            "settings_revision": self._setter.revision,
            "unmet_settings": self._setter.unmet(),
            "desired_releases": [release.id for release in entries.desired.releases],
            "releases": self.releases.records.summary(),
            "rejected": dict(self._rejected),
        }

    def converge(self) -> None:
        """Take the next step to the desired state. It follows from that state and from what is on disk."""
        # The first state comes once the daemon has checked its store.
        if self.releases.is_stopping or not (self._settings.trusted_keys and self._reporter.has_state):
            return
        self._ledger.restore_file()
        are_settings_done = self._setter.advance()
        # A removal comes before a release that takes the same name.
        is_done = self.releases.advance(may_start=are_settings_done)
        if is_done and self._ledger.entries.applied_revision != self._ledger.desired.revision:
            with self._ledger.change(must_write=False) as entries:
                entries.applied_revision = entries.desired.revision
            self._reporter.state_changed()

    def on_connect(self) -> None:
        if self.releases.download:
            self.releases.download.ask()
        self.converge()

    def take(self, topic: str, payload: bytes, retained: bool) -> None:
        source, kind = split_topic(topic)
        try:
            if kind == "blob":
                self._take_chunk(parse(Chunk, decode(payload)), from_operator=source != SHARED_CHUNKS)
            else:
                self._take_order(kind, payload, retained)
        except Rejected as rejection:
            self._count(rejection.reason)

    def _keys(self) -> dict[str, str]:
        return {key: self._ledger.entries.keys.get(key, key) for key in self._settings.trusted_keys}

    def _take_chunk(self, chunk: Chunk, from_operator: bool) -> None:
        if chunk.want is not None:  # this device's own request
            return
        if self.releases.download is None:
            raise Rejected("unasked")
        self.releases.download.take(chunk, from_operator)

    def _take_order(self, kind: str, payload: bytes, retained: bool) -> None:
        if not self._rate_limit.take(1, time.monotonic()):
            raise Rejected("too_fast")
        sha256 = hashlib.sha256(payload).hexdigest()
        # An earlier edgeq kept only the parts that it knew, so after an upgrade the order is read again.
        if kind == "desired" and self._ledger.entries.desired_sha256 == f"{sha256}/{PROTOCOL}":
            if not retained:  # the operator is asking again, so it missed the answer
                self._reporter.state_changed()
            return
        order, keys = open_order(payload, self._keys(), self._settings.name)
        address = (order.get("fleet"), order.get("device"), order.get("kind"))
        if address != (self._settings.name, self._settings.device, kind):
            raise Rejected("misaddressed")
        if kind == "cmd":
            self._commands.take(parse(Command, order), keys)
        else:
            self._take_desired(parse(Desired, order), keys, sha256)

    def _take_desired(self, desired: Desired, keys: dict[str, str], sha256: str) -> None:
        known = self._ledger.entries
        if desired.revision <= known.desired.revision and not known.desired_sha256.startswith(sha256):
            raise Rejected("replayed")
        # On a disk that takes no writes a halt must still be obeyed, and the broker retains the order.
        with self._ledger.change(must_write=False) as entries:
            entries.desired, entries.desired_sha256, entries.keys = desired, f"{sha256}/{PROTOCOL}", keys
            entries.drop_outdated()
        log.info("fleet: took the desired state of revision %d", desired.revision)
        self.converge()

    def _count(self, reason: str) -> None:
        """Counts go out ever less often, so that a flood cannot make the device flood in turn."""
        self._rejected[reason] += 1
        if not self._count_is_due:
            self._count_is_due = True
            self._loop.later(self._count_delay_s, self._report_counts)
            self._count_delay_s = min(LONGEST_COUNT_DELAY_S, 2 * self._count_delay_s)

    def _report_counts(self) -> None:
        self._count_is_due = False
        self._reporter.state_changed()
