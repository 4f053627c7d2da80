"""Everything that a device says: status, state, metrics, events and results."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from edgeq.fleet.device.home_assistant import Sensors
from edgeq.fleet.device.outbox import Outbox
from edgeq.fleet.device.report_filter import MetricsFilter, downsample, without_readings
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import Answer, State
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import MAX_MESSAGE_BYTES, MAX_TEXT, Document, encode, given_fields

WINDOW = 8  # messages in flight, so that a backlog does not bury a slow link
MAX_WAITING_METRICS = 64
REFUSED_RETRY_S = 30.0  # after the broker's ACL refuses a message, which is kept
STATE_DELAY_S = 0.05  # changes that come together go out as one message


class DeviceReporter:
    """`event`, `result` and `state_changed` are safe on any thread; the rest belongs to the loop's."""

    def __init__(
        self,
        loop: Loop,
        link: Link,
        settings: FleetSettings,
        folder: Path,
        instance: str,
        fleet_state: Callable[[], Document],
    ) -> None:
        self._loop, self._link, self._settings = loop, link, settings
        self._instance, self._fleet_state = instance, fleet_state
        self.latest = State()  # the daemon's part of it
        self._document: Document = {}  # the same in full, to be passed on
        self._state_is_due = False
        self._sensors = Sensors(link, settings, folder)
        self._metrics_filter = MetricsFilter(settings.metrics_heartbeat_s, settings.metrics_bytes_per_day)
        self._latest_metrics: bytes | None = None
        self._waiting_metrics: list[bytes] = []  # in memory: an idle device writes nothing
        self._outbox = Outbox(folder / "outbox")
        self._sending: set[object] = set()
        self._refused_kinds: set[str] = set()
        self._sequences = {"metrics": itertools.count(1), "event": itertools.count(1)}

    @property
    def has_state(self) -> bool:
        return bool(self._document)

    @property
    def has_backlog(self) -> bool:
        return bool(self._state_is_due or self._waiting_metrics or self._outbox or self._link.in_flight)

    def on_connect(self) -> None:
        """The broker may have lost all that it retained."""
        self._sending.clear()
        self._refused_kinds.clear()
        self._sensors.sent.clear()
        self._send_state()
        if self._latest_metrics and not self._waiting_metrics:
            self._waiting_metrics.append(self._latest_metrics)
        self._send_backlog()

    def state(self, document: Document) -> None:
        changed = not self._document or without_readings(document) != without_readings(self._document)
        self._document, self.latest = document, parse(State, document, lenient=True)
        if changed:
            self._schedule_state()

    def state_changed(self) -> None:
        self._loop.call(self._schedule_state)

    def metrics(self, document: Document) -> None:
        if self._metrics_filter.passes(document, time.monotonic()):
            self._latest_metrics = self._numbered("metrics", document)
            self._waiting_metrics.append(self._latest_metrics)
            if len(self._waiting_metrics) > MAX_WAITING_METRICS:
                self._waiting_metrics = downsample(self._waiting_metrics)
            self._send_backlog()

    def event(self, document: Document) -> None:
        payload = self._numbered("event", document)
        if len(payload) > MAX_MESSAGE_BYTES:
            brief = {key: str(document.get(key))[:MAX_TEXT] for key in ("kind", "message")}
            payload = self._numbered("event", brief)
        self._keep("event", payload)

    def result(self, answer: Answer, durable: bool = False) -> None:
        payload = encode(given_fields(answer) | {"device": self._settings.device})
        if durable:
            self._keep("result", payload)
        else:
            self._loop.call(lambda: self._link.publish(self._settings.topic("result"), payload))

    def _stamped(self, document: Document) -> Document:
        stamp = {"device": self._settings.device, "instance": self._instance, "time": round(time.time())}
        return document | stamp

    def _numbered(self, kind: str, document: Document) -> bytes:
        return encode(self._stamped(document) | {"seq": next(self._sequences[kind])})

    def _keep(self, kind: str, payload: bytes) -> None:
        self._outbox.add(kind, payload)
        self._loop.call(self._send_backlog)

    def _schedule_state(self) -> None:
        if not self._state_is_due:
            self._state_is_due = True
            self._loop.later(STATE_DELAY_S, self._send_state)

    def _send_state(self) -> None:
        self._state_is_due = False
        if not self._document or not self._link.connected or "state" in self._refused_kinds:
            return
        state = self._stamped(self._document | self._fleet_state() | {"dropped": self._outbox.dropped})
        payload = encode(state)
        if len(payload) > MAX_MESSAGE_BYTES:  # dozens of models: the cards give way
            models = {name: model | {"variants": []} for name, model in state["models"].items()}
            payload = encode(state | {"models": models})
        refused = partial(self._on_refusal, "state", None)
        self._link.publish(self._settings.topic("state"), payload, True, refused=refused)
        self._sensors.announce(self.latest)

    def _send_backlog(self) -> None:
        if not self._link.connected:
            return
        for handle, kind, payload in self._outbox.oldest(WINDOW, but=self._refused_kinds):
            self._send(kind, payload, handle)
        if "metrics" not in self._refused_kinds:
            for payload in self._waiting_metrics[:WINDOW]:
                self._send("metrics", payload, payload)

    def _send(self, kind: str, payload: bytes, key: str | bytes) -> None:
        if key not in self._sending:
            self._sending.add(key)
            # A reading is retained, so that a viewer need not wait minutes for a quiet device's next one.
            answers = partial(self._confirm, key), partial(self._on_refusal, kind, key)
            self._link.publish(self._settings.topic(kind), payload, kind == "metrics", *answers)

    def _on_refusal(self, kind: str, key: str | bytes | None) -> None:
        def retry() -> None:
            self._refused_kinds.discard(kind)
            if kind == "state":
                self._send_state()
            self._send_backlog()

        self._sending.discard(key)
        if kind not in self._refused_kinds:
            self._refused_kinds.add(kind)
            self._loop.later(REFUSED_RETRY_S, retry)
            self._send_backlog()

    def _confirm(self, sent: str | bytes) -> None:
        self._sending.discard(sent)
        if isinstance(sent, str):
            self._outbox.confirm(sent)
        elif sent in self._waiting_metrics:
            self._waiting_metrics.remove(sent)
        self._send_backlog()
