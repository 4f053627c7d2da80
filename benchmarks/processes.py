"""The time and memory of a command, with all of its children."""

from __future__ import annotations

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

POLL_S = 0.02
BRIEF_S = 30  # a longer run is read less often, so that watching does not slow it


class CommandFailed(SystemExit):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    output: str


def _run(command: list[object], watch_memory: bool) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(POLL_S if time.perf_counter() - start < BRIEF_S else 5 * POLL_S)
        if process.wait():
            log.seek(0)
            raise CommandFailed(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
        output.seek(0)
        return Cost(time.perf_counter() - start, peak, output.read())


def seconds_of(command: list[object]) -> float:
    return _run(command, watch_memory=False).seconds


def cost_of(command: list[object]) -> Cost:
    """Reading the proportional set size takes CPU, so compare these seconds only with each other."""
    return _run(command, watch_memory=True)
