"""A device for tests: a sensor tree that can be changed, a store, and the real command line."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from edgeq.card import Card
from edgeq.store.control import ask_daemon

PATIENCE_S = 90
ZONE = "sys/class/thermal/thermal_zone0"
BATTERY = "sys/class/power_supply/battery"
COOL_BOARD = {
    "proc/cpuinfo": "processor: 0\nFeatures: fp asimd\nCPU part: 0xd08\n\nprocessor: 1\nCPU part: 0xd08",
    "proc/meminfo": "MemTotal: 4000000 kB\nMemAvailable: 3000000 kB",
    f"{ZONE}/type": "cpu-thermal",
    f"{ZONE}/temp": 45000,
}


def lay_out(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name(".draft")).write_text(f"{content}\n")
        draft.replace(path)
    return Path(root)


def card(name, quality=1.0, cost=1.0, size=None, **figures):
    """A made-up card, for tests of the policy alone."""
    defaults = {
        "precision": name,
        "bytes": size or 1000,
        "quality_low": quality - 0.002,
        "quality_high": min(1.0, quality + 0.002),
        "quality_basis": "labels",
        "samples": 500,
        "divergence": 1 - quality,
        "latency_ms": 10 * cost,
        "latency_p95_ms": 10 * cost,
        "cpu_ms": 10 * cost,
    }
    return Card(name=name, quality=quality, **defaults | figures)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Device:
    def __init__(self, folder, copy_of=None):
        self.folder = Path(folder)
        self.state, self.config = self.folder / "state", self.folder / "config.yaml"
        self.board = lay_out(self.folder / "board", COOL_BOARD)
        self.log = self.folder / "daemon.log"
        if copy_of:
            shutil.copytree(copy_of.state, self.state, symlinks=True)
        self.set_profile()
        self.configure()

    def set_profile(self, text="", precisions="int8, fp16", prefer="quality"):
        """Which rung of a tiny model is the cheapest is down to chance, so by default the best one runs."""
        pace = f"prefer: {prefer}\npoll: 50ms\ndwell: 0s\nswitches_per_hour: 1000\n"
        build = f"build: {{precisions: [{precisions}], effort: fast}}\n"
        (self.folder / "quick.yaml").write_text(f"extends: adaptive\n{pace}{build}{text}")

    def configure(self, text="", jobs=""):
        # At idle priority, tests that run side by side would starve each other's jobs.
        places = "state_dir: state\nsysroot: board\nprofile: quick.yaml\n"
        self.config.write_text(f"{places}jobs: {{low_priority: off, {jobs}}}\n{text}")

    def sense(self, celsius=None, available_kb=None, battery=None):
        if celsius is not None:
            lay_out(self.board, {f"{ZONE}/temp": int(celsius * 1000)})
        if available_kb is not None:
            lay_out(self.board, {"proc/meminfo": f"MemTotal: 4000000 kB\nMemAvailable: {available_kb} kB"})
        if battery is not None:
            supply = {"status": "Discharging", "capacity": battery, "type": "Battery"}
            lay_out(self.board, {f"{BATTERY}/{name}": value for name, value in supply.items()})

    def words(self, *words):
        return [sys.executable, "-m", "edgeq", *map(str, words), "--config", str(self.config)]

    def run(self, *words):
        return subprocess.run(self.words(*words), capture_output=True, text=True, timeout=600)

    def json(self, *words):
        done = self.run(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def model(self, name="m"):
        from edgeq.agent.status import describe
        from edgeq.store.store import Store

        return describe(Store(self.state))["models"].get(name)

    def variant(self, name="m"):
        """The active variant, on whichever back end measured best on this machine."""
        return self.model(name)["active"].partition("@")[0]

    def cards(self, name="m"):
        return {each["name"]: each for each in self.model(name)["variants"]}

    def current(self, name="m"):
        return self.state / "models" / name / "current.tflite"

    def files(self):
        """Every path in the store with its change time, to show that nothing was written."""
        return {path: path.lstat().st_mtime_ns for path in self.state.rglob("*")}

    def idle(self):
        answer = ask_daemon(self.state, "refresh")
        return answer and not answer["job"] and not ask_daemon(self.state, "refresh")["job"]

    @contextmanager
    def daemon(self, *words, environment=None):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                self.words("run", *words), stderr=log, env=os.environ | (environment or {})
            )
        try:
            eventually(lambda: process.poll() is not None or ask_daemon(self.state, "status"))
            assert process.poll() is None, self.log.read_text()
            yield process
        finally:
            process.terminate()
            process.wait(PATIENCE_S)
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
