"""A device on the wire: its presence, and the way from each topic to its handler."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from edgeq.fleet.actions import Actions
from edgeq.fleet.credentials import Credentials
from edgeq.fleet.device.inbox import Inbox
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.device.wiring import Wiring
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop, Spawn
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import Status
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import Document, Rejected, decode, encode, is_name, split_topic

MAX_TWINS = 8


class Endpoint:
    def __init__(
        self,
        loop: Loop,
        settings: FleetSettings,
        credentials: Credentials,
        folder: Path,
        actions: Actions | None,
        spawn: Spawn,
    ) -> None:
        self._loop, self._settings = loop, settings
        self._listens = actions is not None
        self._instance = os.urandom(6).hex()
        self._twins: set[str] = set()
        self._leaving = False
        # The client id is unique, so two devices with one id do not evict each other for ever.
        client_id = f"edgeq-{settings.device}-{self._instance}"
        will = (self._settings.topic("status"), self._status(online=False))
        self.link = Link(loop, settings, credentials, client_id, self, will)
        self.reporter = DeviceReporter(loop, self.link, settings, folder, self._instance, self._fleet_state)
        self._inbox: Inbox | None = None
        if actions is not None:
            wiring = Wiring(loop, spawn, self.link, settings, folder, Ledger(folder), self.reporter, actions)
            self._inbox = Inbox(wiring)

    def on_connect(self) -> None:
        if self._inbox:
            kinds = ("status", "desired", "cmd", "blob")
            self.link.subscribe([self._settings.topic(kind) for kind in kinds], self._settings.subscribe_qos)
            self._inbox.on_connect()
        self._announce()
        self.reporter.on_connect()

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if self._leaving or not self._inbox or not payload:  # an empty one clears a retained message
            return
        if split_topic(topic)[1] != "status":
            self._inbox.take(topic, payload, retained)
        elif not retained:
            with suppress(Rejected):
                self._on_status(parse(Status, decode(payload)))

    def on_state(self, document: Document) -> None:
        """The store has changed, and may no longer be what the operator wants."""
        self.reporter.state(document)
        if self._inbox:
            self._inbox.converge()

    def stop_work(self) -> None:
        """From any thread. A build that ends badly after this is taken up again at the next start."""
        if self._inbox:
            self._inbox.releases.stop()

    def close(self, flush_s: float) -> None:
        link = self.link
        self.stop_work()

        def is_over() -> bool:
            if not link.connected:
                return link.failures >= len(self._settings.brokers) and link.problem is not None
            if not self.reporter.has_backlog and not self._leaving:
                self._leaving = True
                self._announce()  # a clean disconnect sends no will
            return not self.reporter.has_backlog

        self._loop.run_until(is_over, flush_s)
        link.close()

    def _status(self, online: bool) -> bytes:
        status = Status(online, self._instance, once=not self._listens)
        return encode({"device": self._settings.device} | vars(status))

    def _announce(self) -> None:
        self.link.publish(self._settings.topic("status"), self._status(online=not self._leaving), retain=True)

    def _fleet_state(self) -> Document:
        orders = self._inbox.summary() if self._inbox else {}
        own = {"tags": self._settings.tags, "home_assistant": self._settings.home_assistant}
        return own | {"duplicate_id": bool(self._twins)} | orders

    def _on_status(self, status: Status) -> None:
        """The device reads its own status topic, where a stale will or a twin shows."""
        if not is_name(other := status.instance):
            return
        if not status.online:
            if other in self._twins:
                self._twins.remove(other)
                self.reporter.state_changed()
            self._announce()
        elif other not in (self._instance, *self._twins) and not status.once and len(self._twins) < MAX_TWINS:
            self._twins.add(other)
            message = f"Another device calls itself '{self._settings.device}'. Give each its own 'device'."
            self.reporter.event({"kind": "duplicate_id", "message": message})
            self.reporter.state_changed()
            self._announce()  # so that the twin knows too
