"""Simulated devices on a three-node NATS cluster, steered through the real command line. All on loopback.

    python benchmarks/fleet_scale.py [--devices 1000 10000]

Needs Linux, nats-server, mosquitto and openssl. Exits 1 if a result is lost or anything runs twice.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
from fleet_devices import host_devices
from fleet_idle import bytes_per_day

from edgeq.api.fleet.connection import read_settings
from edgeq.units import format_bytes

DEVICES_PER_PROCESS = 5000
MODEL_BYTES = 100_000
PATIENCE_S = 300


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}.")
        time.sleep(0.2)


def start_server(stack: ExitStack, program: str, config: Path, log: Path) -> subprocess.Popen[bytes]:
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    if path is None:
        raise SystemExit(f"{program} is not installed. On Debian: apt-get install {program}")
    server = subprocess.Popen([path, "-c", config], stderr=stack.enter_context(log.open("w")))
    stack.callback(server.wait)
    stack.callback(server.kill)
    return server


def start_cluster(stack: ExitStack, folder: Path) -> tuple[list[subprocess.Popen[bytes]], list[int]]:
    """The nodes and their MQTT ports."""
    ports, nodes = free_ports(9), []
    logs = [folder / f"node{index}.log" for index in range(3)]
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports[3:6])
    for index, log in enumerate(logs):
        config = log.with_suffix(".conf")
        config.write_text(
            f"server_name: node{index}\nlisten: 127.0.0.1:{ports[6 + index]}\n"
            f'jetstream {{ store_dir: "{folder}/node{index}" }}\n'
            f"cluster {{ name: edgeq, listen: 127.0.0.1:{ports[3 + index]}, routes: [{routes}] }}\n"
            f"mqtt {{ listen: 127.0.0.1:{ports[index]} }}\n"
        )
        nodes.append(start_server(stack, "nats-server", config, log))
    wait_for(lambda: any("metadata leader" in log.read_text() for log in logs), "the cluster")
    return nodes, ports[:3]


class Command:
    """One run of `edgeq fleet`, with its wall time, CPU time and peak memory."""

    def __init__(self, stack: ExitStack, home: Path, *words: object) -> None:
        self._output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._started = time.monotonic()
        command = [sys.executable, "-m", "edgeq", "fleet", *map(str, words), "--home", str(home), "--json"]
        self._process = subprocess.Popen(command, stdout=self._output)
        stack.callback(self._process.kill)

    def finish(self) -> Any:
        _, self._process.returncode, usage = os.wait4(self._process.pid, 0)
        times = f"{time.monotonic() - self._started:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"
        self.cost = f"{times}, {format_bytes(usage.ru_maxrss * 1024)}"
        self._output.seek(0)
        return json.loads(self._output.read() or "{}")


class Crowd:
    def __init__(self, stack: ExitStack, count: int, *arguments: object) -> None:
        self.processes, self._pipes = [], []
        for first in range(0, count, DEVICES_PER_PROCESS):
            ours, theirs = multiprocessing.Pipe()
            numbers = range(first, min(count, first + DEVICES_PER_PROCESS))
            process = multiprocessing.Process(target=host_devices, args=(numbers, *arguments, theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            self.processes.append(process)
            self._pipes.append(ours)

    def totals(self) -> Counter[str]:
        for pipe in self._pipes:
            pipe.send(True)
        return sum((Counter(pipe.recv()) for pipe in self._pipes), Counter())


def resident(processes: list[Any]) -> list[int]:
    return [psutil.Process(process.pid).memory_info().rss for process in processes]


def measure(stack: ExitStack, folder: Path, count: int, snapshot: object) -> tuple[dict[str, str], bool]:
    """The table's column, and whether nothing was lost or run twice."""
    figures: dict[str, str] = {}
    nodes, ports = start_cluster(stack, folder)
    brokers = [f"mqtt://127.0.0.1:{port}" for port in ports]

    def note(what: str, figure: str) -> None:
        figures[what] = figure
        print(f"{count:,} devices: {what}: {figure}", file=sys.stderr)

    def fleet(*words: object, through: str = ",".join(brokers)) -> Command:
        return Command(stack, folder / "home", *words, "--broker", through)

    def is_listed_by(broker: str) -> bool:
        devices = fleet("list", through=broker).finish().get("devices", [])
        return (
            sum(each["online"] and None not in (each["celsius"], each["profile"]) for each in devices)
            == count
        )

    key = Command(stack, folder / "home", "init").finish()["public_key"]
    wait_for(lambda: all(fleet("list", through=each).finish() for each in brokers), "the cluster's streams")

    started = time.monotonic()
    crowd = Crowd(stack, count, ports, key, snapshot, folder)
    wait_for(lambda: crowd.totals()["settled"] == count, "the devices")
    note("all connect and report", f"{time.monotonic() - started:.1f} s")
    # The nodes copy retained messages to each other after they have confirmed them.
    wait_for(lambda: all(map(is_listed_by, brokers)), "a complete list")
    note("until each node in turn has listed them all", f"{time.monotonic() - started:.1f} s")

    command = fleet("list")
    listed = sum(device["online"] for device in command.finish()["devices"])
    note("fleet list", f"{command.cost}, {listed:,} online")

    model = folder / "model.tflite"
    model.write_bytes(b"\0\0\0\0TFL3" + random.Random(0).randbytes(MODEL_BYTES - 8))
    command = fleet("deploy", "meter", model, "--no-check")
    live = command.finish()["counts"].get("live", 0)
    note(f"rollout of {format_bytes(MODEL_BYTES)} in three waves", f"{command.cost}, {live:,} live")
    note("memory of the largest broker node", format_bytes(max(resident(nodes))))
    devices_s = sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in crowd.processes)
    note("CPU time of all devices until then", f"{devices_s:.1f} s")
    note("memory for each simulated device", format_bytes(sum(resident(crowd.processes)) / count))

    command = fleet("send", "benchmark", "meter", "--all", "--timeout", "5min")
    wait_for(lambda: crowd.totals()["benchmark ×1"], "the first answer")
    nodes[0].kill()
    ran = crowd.totals()["benchmark ×1"]
    done = sum("output" in outcome for outcome in command.finish()["devices"].values())
    note("command to all, with a node killed", f"{command.cost}, {done:,} results")
    note("devices that had run it at the kill", f"{ran:,}")

    totals = crowd.totals()
    twice = sum(devices for call, devices in totals.items() if "×" in call and not call.endswith("×1"))
    note("results lost; commands or switches run twice", f"{count - done}; {twice}")
    return figures, listed == live == done == totals["activate ×1"] == count and not twice


def measure_idle(stack: ExitStack, folder: Path, snapshot: Any) -> dict[str, str]:
    made = Command(
        stack, folder / "home", "init", "--broker", f"mqtts://127.0.0.1:{free_ports(1)[0]}"
    ).finish()
    log = folder / "mosquitto.log"
    start_server(stack, "mosquitto", Path(made["mosquitto_conf"]), log)
    wait_for(lambda: "running" in log.read_text(), "Mosquitto")
    settings = read_settings(Path(made["devices"]["device-1"]))
    return {
        sensor: format_bytes(bytes_per_day(settings, folder, snapshot, noise))
        for sensor, noise in (("a steady sensor (0.3 °C of noise)", 0.3), ("a wild one (5 °C)", 5.0))
    }


def in_scratch(work: Callable[..., Any], *arguments: object) -> Any:
    # Each real device has a disk of its own; ten thousand syncing to one would time that disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, ExitStack() as stack:
        return work(stack, Path(folder), *arguments)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--devices", type=int, nargs="+", default=[1000, 10_000])
    counts = parser.parse_args().devices
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    snapshot = json.loads(subprocess.check_output([sys.executable, "-m", "edgeq", "probe", "--json"]))
    snapshot["thermal"]["celsius"] = 50.0  # this machine may have no sensor

    idle = in_scratch(measure_idle, snapshot)
    runs = [in_scratch(measure, count, snapshot) for count in counts]
    print(f"Simulated devices, three NATS nodes and the operator, all on {os.cpu_count()} cores.\n")
    print("| |", " | ".join(f"{count:,} devices" for count in counts), "|")
    print("| --- " * (len(counts) + 1) + "|")
    for what in runs[0][0]:
        print(f"| {what} |", " | ".join(figures[what] for figures, _ in runs), "|")
    print(
        "\n| an idle device's simulated day, over TLS, with TCP and IP headers | both ways |\n| --- | --- |"
    )
    for sensor, figure in idle.items():
        print(f"| {sensor} | {figure} |")
    return int(not all(is_whole for _, is_whole in runs))


if __name__ == "__main__":
    raise SystemExit(main())
