"""The one door for orders and chunks. What does not pass is counted and changes nothing."""

from __future__ import annotations

import hashlib
import time
from collections import Counter
from pathlib import Path

from edgeq.fleet.actions import Actions, Document
from edgeq.fleet.device.commands import Commands
from edgeq.fleet.device.convergence import Convergence
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.rate_limit import TokenBucket
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop, Spawn
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.signing import open_order
from edgeq.fleet.wire import PROTOCOL, SHARED_CHUNKS, Rejected, decode, split_topic

ORDERS_PER_SECOND = 20
ORDER_BURST = 200
LONGEST_COUNT_DELAY_S = 600.0


class Inbox:
    def __init__(
        self,
        loop: Loop,
        spawn: Spawn,
        link: Link,
        settings: FleetSettings,
        folder: Path,
        reporter: DeviceReporter,
        actions: Actions,
    ) -> None:
        self._loop, self._settings, self._reporter = loop, settings, reporter
        self._ledger = Ledger(folder)
        self._convergence = Convergence(loop, spawn, link, settings, folder, self._ledger, reporter, actions)
        self._releases = self._convergence.releases
        self._commands = Commands(loop, spawn, self._ledger, reporter, actions, self._releases.give_up)
        self._rate_limit = TokenBucket(ORDERS_PER_SECOND, ORDER_BURST)
        self._rejected: Counter[str] = Counter()
        self._count_delay_s = 0.1
        self._count_is_due = False
        if settings.trusted_keys:
            loop.call(self._commands.resume)

    def summary(self) -> Document:
        return {
            "protocol": PROTOCOL,
            "epoch": self._ledger.entries.epoch,
            "keys": sorted(set(self._keys().values())),
            "commands": self._commands.summary(),
            **self._convergence.summary(),
            "rejected": dict(self._rejected),
        }

    def stop(self) -> None:
        self._convergence.stop()

    def converge(self) -> None:
        if self._settings.trusted_keys:
            self._convergence.advance()

    def on_connect(self) -> None:
        if self._releases.download:
            self._releases.download.ask()
        self.converge()

    def take(self, topic: str, payload: bytes, retained: bool) -> None:
        source, kind = split_topic(topic)
        try:
            if kind == "blob":
                self._take_chunk(decode(payload), from_operator=source != SHARED_CHUNKS)
            else:
                self._take_order(kind, payload, retained)
        except Rejected as rejection:
            self._count(rejection.reason)

    def _keys(self) -> dict[str, str]:
        return {key: self._ledger.entries.keys.get(key, key) for key in self._settings.trusted_keys}

    def _take_chunk(self, chunk: Document, from_operator: bool) -> None:
        if "want" in chunk:  # this device's own request
            return
        if self._releases.download is None:
            raise Rejected("unasked")
        self._releases.download.take(chunk, from_operator)

    def _take_order(self, kind: str, payload: bytes, retained: bool) -> None:
        if not self._rate_limit.take(1, time.monotonic()):
            raise Rejected("too_fast")
        sha256 = hashlib.sha256(payload).hexdigest()
        if kind == "desired" and self._convergence.has_taken(sha256):
            if not retained:  # the operator is asking again, so it missed the answer
                self._reporter.state_changed()
            return
        order, keys = open_order(payload, self._keys(), self._settings.name)
        address = (order.get("fleet"), order.get("device"), order.get("kind"))
        if address != (self._settings.name, self._settings.device, kind):
            raise Rejected("misaddressed")
        if kind == "cmd":
            self._commands.take(order, keys)
        else:
            self._convergence.take(order, keys, sha256)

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
