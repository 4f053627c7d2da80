"""A device with the real fleet code and no quantizer, for tests of the protocol alone.
 Its store is files, so it outlives a kill.

A pretend model is a TFLite header, a line of JSON that says how it measures, and padding.
"""

import json
import random
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path

from edgeq.card import Card
from edgeq.documents import read_document
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of, write_atomically
from edgeq.fleet.actions import Calls, Choices, Ladder, Stored
from edgeq.fleet.node import connect
from edgeq.fleet.settings import read_fleet_settings

HEADER = b"\0\0\0\0TFL3"


def write_model(path, quality=0.99, latency_ms=5.0, size=1000, seed=0):
    figures = json.dumps({"quality": quality, "latency_ms": latency_ms}).encode()
    path.write_bytes(HEADER + figures + b"\n" + random.Random(seed).randbytes(size))
    return path


def card_of(name, quality, latency_ms, basis="agreement"):
    return Card(name, name, 1, quality, quality, quality, basis, 8, 0.0, latency_ms)


class Pretend:
    """While the file `hold` exists, long work waits."""

    def __init__(self, folder):
        self.folder = folder
        self.hold = folder / "hold"
        self.node = None
        self._cancelled = threading.Event()
        folder.mkdir(exist_ok=True)

    def start(self, settings, celsius=40.0):
        self.node = connect(settings, self.folder, self)
        self._report()
        self.node.metrics({"snapshot": {"thermal": {"celsius": celsius}}, "models": {}})
        return self

    def stop(self):
        if self.node:
            self.node.close(30)
        self.node = None

    def log(self, name=None):
        log = self.folder / "calls"
        calls = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [call for call in calls if name in (None, call[0])]

    def probe(self):
        self._log("probe")
        return {"cpu": {"cores": 4}}

    def diagnostics(self):
        self._log("diagnostics")
        return {"uptime_s": 1}

    def requantize(self, name, precision, progress):
        self._log("requantize", name, precision)
        progress("calibrating")
        self._wait()
        return {"built": precision}

    def benchmark(self, name, progress):
        self._log("benchmark", name)
        return {"variants": []}

    def pin(self, name, variant):
        if variant == "missing":
            raise EdgeqError("\x1b[31m[bold]no such variant")
        self._log("pin", name, variant)
        self._change(name, pinned=variant)

    def unpin(self, name):
        self._log("unpin", name)
        self._change(name, pinned=None)

    def set_profile(self, profile, document=None):
        self._log("set_profile", profile)
        self._choose(Choices(profile, document))

    def set_strategy(self, strategy):
        self._log("set_strategy", strategy)
        self._choose(replace(self.choices(), strategy=strategy))

    def roll_back(self, name):
        self._log("roll_back", name)
        if previous := (stored := self.stored(name)).previous:
            self._change(name, live=previous, sha256=previous, previous=None, rolled_back=stored.live)

    def cancel(self):
        self._log("cancel")
        self._cancelled.set()

    def remove(self, name):
        self._log("remove", name)
        (self.folder / f"{name}.stored").unlink(missing_ok=True)
        self._report()

    def stage(self, name, given, is_wanted):
        model, data = given.model, given.samples
        self._log("stage", name, data and sha256_of(data))
        self._wait()
        figures = json.loads(model.read_bytes()[len(HEADER) :].partition(b"\n")[0])
        card = card_of("int8", **figures, basis="agreement" if data else "made-up inputs")
        write_atomically(self.folder / sha256_of(model), json.dumps(card.to_json()).encode())
        self._change(name, staged=sha256_of(model))
        return Ladder(sha256_of(model), sha256_of(model), [card], {}, card)

    def activate(self, name, sha256):
        assert (self.folder / sha256).exists()
        self._log("activate", name, sha256)
        if (live := self.live_sha256(name)) != sha256:
            self._change(name, live=sha256, sha256=sha256, previous=live, staged=None, rolled_back=None)

    def discard(self, name):
        self._change(name, staged=None)

    def stored(self, name):
        stored = Stored(**self._read(f"{name}.stored"))
        return replace(stored, rungs=(), latency_ms=stored.live and self._read(stored.live)["latency_ms"])

    def choices(self):
        return Choices(**self._read("choices"))

    def calls(self, name):
        return Calls()

    def live_sha256(self, name):
        return self.stored(name).live

    def _read(self, file):
        return json.loads((self.folder / file).read_text()) if (self.folder / file).exists() else {}

    def _change(self, name, **facts):
        write_atomically(
            self.folder / f"{name}.stored", json.dumps(asdict(self.stored(name)) | facts).encode()
        )
        self._report()

    def _choose(self, choices):
        write_atomically(self.folder / "choices", json.dumps(asdict(choices)).encode())
        self._report()

    def _log(self, *words):
        with (self.folder / "calls").open("a") as log:
            print(*words, file=log)

    def _wait(self):
        while self.hold.exists():
            if self._cancelled.wait(0.01):
                self._cancelled.clear()
                raise EdgeqError("Cancelled.")

    def _report(self):
        models = {}
        for name in (path.stem for path in self.folder.glob("*.stored")):
            if live := self.live_sha256(name):
                card = json.loads((self.folder / live).read_text())
                models[name] = {"sha256": live, "active": "int8", "reason": "", "variants": [card]}
        chosen = {"profile": self.choices().profile or "p", "strategy": self.choices().strategy or "s"}
        if self.node:
            self.node.state({"version": "0", "hardware": {}, **chosen, "models": models})


if __name__ == "__main__":
    config = Path(sys.argv[1])
    Pretend(config.parent).start(read_fleet_settings(read_document(config).section("fleet"), None))
    time.sleep(600)
