"""The operator's connection: a picture of the fleet that stays current, and confirmed publishing."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from edgeq.errors import EdgeqError
from edgeq.fleet.credentials import load_credentials
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop
from edgeq.fleet.operator.devices import NO_METRICS, NO_STATE, REPORTS, Device
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import Answer, Metrics, State, Status
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.signing import Envelope
from edgeq.fleet.wire import Chunk, Document, Rejected, decode, is_name, split_topic, topic

CONNECT_S = 15.0
OUTAGE_S = 300.0  # how long work in progress waits for a broker that went away
QUIET_S = 0.25
STALL_S = 30.0
WINDOW_MESSAGES = 200
WINDOW_BYTES = 1_000_000

TYPES = {
    "status": Status,
    "state": State,
    "metrics": Metrics,
    "result": Answer,
    "blob": Chunk,
    "desired": Envelope,
}


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class BrokerSession:
    """`with BrokerSession(...)` returns once the broker has handed over all that it retains."""

    def __init__(
        self, settings: FleetSettings, kinds: Sequence[str] = REPORTS, only: str | None = None
    ) -> None:
        self.fleet = settings.name
        self.devices: dict[str, Device] = {}
        self.handlers: dict[str, Callable[[str, Any], None]] = {}  # each takes a device and its kind's type
        self.in_full: dict[str, Document] = {}  # by kind, the last messages of the `only` device
        self.connections = 0
        self.loop = Loop()
        self.link = Link(
            self.loop, settings, load_credentials(settings), f"edgeq-{os.urandom(8).hex()}", self
        )
        self._brokers = len(settings.brokers)
        self._patterns = [self.topic(only or "+", kind) for kind in kinds]
        self._keeps_detail = only is not None
        self._caught_up = False
        self._retained = 0
        self._last_connected_s = time.monotonic()

    def __enter__(self) -> BrokerSession:
        link = self.link
        link.quiet = True  # the problem is raised here, not logged
        link.open()
        self.loop.run_until(lambda: link.connected or link.failures >= self._brokers, CONNECT_S)
        if not link.connected or not self.read_retained() or link.problem:
            problem = (
                link.problem or "The broker does not answer. Check its address, and mqtt:// against mqtts://."
            )
            self.__exit__()
            raise EdgeqError(problem)
        link.quiet = False
        # All that is left of a device that was forgotten while it was connected is its will.
        for name, device in list(self.devices.items()):
            if not device.online and device.state is NO_STATE and device.metrics is NO_METRICS:
                del self.devices[name]
        return self

    def __exit__(self, *_: object) -> None:
        self.link.close()
        self.loop.close()

    def topic(self, device: str, kind: str) -> str:
        return topic(self.fleet, device, kind)

    def read_retained(self) -> bool:
        """Wait until the retained messages stop coming."""
        while True:
            before = self._retained
            if self._caught_up:
                self.loop.run_for(QUIET_S)
            else:
                self.loop.run_until(lambda: self._caught_up, CONNECT_S)
                if self._caught_up:
                    continue
            if before == self._retained:
                return self._caught_up

    def wait(self, seconds: float, done: Callable[[], object] = lambda: False) -> None:
        self.loop.run_until(done, seconds)
        if self.link.connected:
            self._last_connected_s = time.monotonic()
        elif time.monotonic() - self._last_connected_s > OUTAGE_S:
            raise EdgeqError(f"{self.link.problem} Then run 'edgeq fleet resume'.")

    def deliver(self, messages: Iterable[Message]) -> None:
        """Return once the broker has confirmed every message, whatever outages come between."""
        waiting = enumerate(messages)
        unconfirmed: dict[int, Message] = {}
        refused: list[str] = []

        def send(number: int) -> None:
            message = unconfirmed[number]
            self.link.publish(
                *message, partial(unconfirmed.pop, number, None), partial(refused.append, message.topic)
            )

        connection, stalled_s = self.connections, 0
        while True:
            room_bytes = WINDOW_BYTES - sum(len(message.payload) for message in unconfirmed.values())
            while len(unconfirmed) < WINDOW_MESSAGES and room_bytes > 0 and (entry := next(waiting, None)):
                unconfirmed[entry[0]] = entry[1]
                room_bytes -= len(entry[1].payload)
                send(entry[0])
            if not (count := len(unconfirmed)):
                return
            self.wait(1, lambda: refused or len(unconfirmed) <= count // 2)
            if refused:
                raise EdgeqError(
                    f"The broker refused {refused[0]}. Check its ACL, then run 'edgeq fleet resume'."
                )
            stalled_s = stalled_s + 1 if len(unconfirmed) == count else 0
            if connection != self.connections or stalled_s >= STALL_S:
                connection, stalled_s = self.connections, 0
                for number in list(unconfirmed):
                    send(number)

    def on_connect(self) -> None:
        self.connections += 1
        self._caught_up = False
        # MQTT marks no end of retained messages, but the answer to a later request queues behind them.
        self.link.subscribe(self._patterns, then=partial(self.link.after_backlog, self._on_barrier))

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._retained += retained
        name, kind = split_topic(topic)
        if not is_name(name) or kind not in TYPES:
            return
        if not payload and kind == "status":  # the device was forgotten
            self.devices.pop(name, None)
        try:
            message: object = parse(TYPES[kind], document := decode(payload), lenient=True)
        except Rejected:
            return
        if self._keeps_detail:
            self.in_full[kind] = document
        if kind in REPORTS:
            setattr(self.devices.get(name) or self.devices.setdefault(name, Device(name)), kind, message)
        if kind in self.handlers:
            self.handlers[kind](name, message)

    def _on_barrier(self) -> None:
        self._caught_up = True
