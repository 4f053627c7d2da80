"""edgeq probe"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

from edgeq.api.device import probe, sensor_root
from edgeq.api.tables import figure, size
from edgeq.cli.options import add_shared, argument
from edgeq.cli.output import print_json, say, warn
from edgeq.device.probe import Probe
from edgeq.device.snapshot import Snapshot
from edgeq.files import require_output
from edgeq.units import parse_seconds

EXAMPLE = "edgeq probe --watch"
FEATURES_THAT_MATTER = (
    "neon",
    "asimd",
    "asimddp",
    "asimdhp",
    "i8mm",
    "sve",
    "avx2",
    "avx512f",
    "avx512_vnni",
)


def configure(parser: argparse.ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--watch", action="store_true", help="read until interrupted; with --json, one a line")
    how.add_argument("--capture", metavar="FILE", type=Path, help="save the files read, as a .tar.gz")
    parser.add_argument("--interval", type=argument(parse_seconds), default=2.0, help="for --watch (2s)")
    add_shared(parser, "json", "sysroot", "config", "state-dir")


def run(arguments: argparse.Namespace) -> None:
    sysroot = sensor_root(arguments.sysroot, arguments.config)
    if arguments.watch:
        _watch(Probe(sysroot), max(0.05, arguments.interval), arguments.json)
    if arguments.capture:
        from edgeq.device.capture import capture

        require_output(arguments.capture)
        snapshot = capture(sysroot, arguments.capture)
        warn(f"Saved {arguments.capture}. To replay it, unpack it with tar and pass the folder to --sysroot.")
    else:
        snapshot = probe(sysroot=sysroot)
    if arguments.json:
        print_json(snapshot.to_json())
    else:
        print_snapshot(snapshot)


def _watch(probe: Probe, interval_s: float, as_json: bool) -> None:
    started = time.monotonic()
    while True:
        if as_json:
            print(
                json.dumps({"time_s": round(time.monotonic() - started, 2)} | probe.read().to_json()),
                flush=True,
            )
        else:
            print_snapshot(probe.read())
            print(flush=True)
        time.sleep(interval_s)


def print_snapshot(snapshot: Snapshot) -> None:
    cpu, memory, thermal = snapshot.cpu, snapshot.memory, snapshot.thermal
    battery, power, gpu = snapshot.battery, snapshot.power, snapshot.gpu
    rows: list[tuple[str, list[str | None]]] = [
        ("board", [snapshot.board, snapshot.platform]),
        (
            "cpu",
            [
                cpu.model,
                figure(cpu.cores, "{} cores"),
                figure(cpu.frequency_mhz, "{:.0f} MHz"),
                figure(cpu.load, "{:.0%} busy"),
                " ".join(name for name in FEATURES_THAT_MATTER if name in (cpu.features or ())),
            ],
        ),
        ("memory", [size(memory.available_bytes, "{} available"), size(memory.total_bytes, "{} in all")]),
        (
            "thermal",
            [
                figure(thermal.celsius, "{:.1f} °C"),
                thermal.sensor,
                figure(thermal.limit_celsius, "throttles at {:.0f} °C"),
                {True: "throttled now", False: "not throttled", None: None}[thermal.throttled],
            ],
        ),
        (
            "battery",
            [
                figure(battery.percent, "{:.0f}%"),
                {True: "plugged in", False: "discharging", None: None}[battery.charging],
            ],
        ),
        (
            "power",
            [figure(power.watts, "{:.2f} W"), power.mode, "under-voltage" if power.under_voltage else None],
        ),
        ("gpu", [gpu.name, figure(gpu.load, "{:.0%} busy")] if gpu else ["none found"]),
    ]
    npus = [f"{npu.name}, {'usable' if npu.usable else 'not usable'}: {npu.reason}" for npu in snapshot.npus]
    rows += [("npu", [text]) for text in npus or ["none found"]]
    for label, parts in rows:
        say(f"{label:<9}{', '.join(filter(None, parts)) or 'unknown'}")
