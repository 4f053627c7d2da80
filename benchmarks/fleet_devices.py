"""Simulated devices for fleet_scale.py: the real protocol code over a store that only remembers hashes."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

from edgeq import __version__
from edgeq.card import Card
from edgeq.files import sha256_of
from edgeq.fleet.actions import Calls, Ladder, Progress, Stored
from edgeq.fleet.credentials import Credentials
from edgeq.fleet.device.endpoint import Endpoint
from edgeq.fleet.loop import Loop, Spawn
from edgeq.fleet.settings import Broker, FleetSettings
from edgeq.fleet.wire import Document
from edgeq.store.arrival import Given

CONNECTING_AT_ONCE = 200
# Made-up figures, of the length that real ones have on the wire.
FIGURES = (123_456, 0.9912, 0.9634, 0.9987, "agreement", 64, 0.0123, 5.123, 5.876, 5.01, 4_567_890)
CARDS = [Card(name, name, *FIGURES) for name in ("float", "fp16", "dynamic", "int8")]
LADDER = [card.to_json() for card in CARDS]


def state(sha256: str | None) -> Document:
    model = {
        "sha256": sha256,
        "active": "int8",
        "reason": "Nothing presses, and it is the best.",
        "variants": LADDER,
    }
    facts = {
        "version": __version__,
        "hardware": {"simulated": True},
        "profile": "adaptive",
        "strategy": "adaptive",
    }
    return facts | {"models": {"meter": model}}


def metrics(snapshot: Document) -> Document:
    return {
        "snapshot": snapshot,
        "models": {"meter": {"active": "int8", "latency_ms": 5.123, "rate_hz": 2.0}},
    }


class SimulatedDevice:
    """It builds nothing and measures nothing, so the benchmark times the protocol alone."""

    def __init__(self, loop: Loop, settings: FleetSettings, folder: Path, spawn: Spawn) -> None:
        self.counts: Counter[str] = Counter()
        self._loop, self._live = loop, "0" * 64
        self._staged: str | None = None
        self.endpoint = Endpoint(loop, settings, Credentials(), folder, self, spawn)
        self.endpoint.on_state(state(self._live))

    def benchmark(self, name: str, progress: Progress) -> Document:
        self.counts["benchmark"] += 1
        return {"latency_ms": LADDER[-1]["latency_ms"]}

    def stage(self, name: str, given: Given, is_wanted: Callable[[], bool]) -> Ladder:
        self._staged = sha256_of(given.model)
        return Ladder(self._staged, self._staged, CARDS, {}, CARDS[-1])

    def activate(self, name: str, release: str) -> None:
        self.counts["activate"] += 1
        self._live = release
        self._loop.call(lambda: self.endpoint.on_state(state(release)))

    def stored(self, name: str) -> Stored:
        return Stored(self._live, self._live, staged=self._staged)

    def calls(self, name: str) -> Calls:
        return Calls()


def host_devices(
    numbers: range, ports: list[int], key: str, snapshot: Document, folder: Path, pipe: Connection
) -> None:
    """One process's share. Each question on the pipe is answered with totals."""
    logging.disable(logging.WARNING)  # thousands of devices lose their node at once
    loop, pool = Loop(), ThreadPoolExecutor(1)
    brokers = tuple(Broker("127.0.0.1", port) for port in ports)
    devices: list[SimulatedDevice] = []

    def totals() -> Document:
        calls = Counter(
            f"{name} ×{count}" for device in devices for name, count in list(device.counts.items())
        )
        settled = sum(d.endpoint.link.connected and not d.endpoint.reporter.has_backlog for d in devices)
        return {"settled": settled, **calls}

    def answer() -> None:
        while pipe.recv():
            pipe.send(totals())

    threading.Thread(target=answer, daemon=True).start()
    for number in numbers:
        settings = FleetSettings(brokers, f"sim-{number:05}", trusted_keys=(key,))
        devices.append(device := SimulatedDevice(loop, settings, folder / settings.device, pool.submit))
        device.endpoint.reporter.metrics(metrics(snapshot))
        device.endpoint.link.open()
        if len(devices) % CONNECTING_AT_ONCE == 0:
            loop.run_until(lambda: all(d.endpoint.link.connected for d in devices[-CONNECTING_AT_ONCE:]), 10)
    loop.run_until(lambda: False)
