"""One variant on one back end, in a process of its own: its outputs, time, memory and energy."""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgeq.device.power import Meter
from edgeq.device.sysroot import Sysroot
from edgeq.runtime.activity import activity
from edgeq.runtime.backends import Backend
from edgeq.runtime.energy import millijoules_per_call
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.runner import LibraryRefused, delegated_share, open_runner
from edgeq.runtime.timing import Timing, time_calls

TIMING_S = 0.03
LOOK_EVERY_S = 0.1

Inputs = Sequence[list[NDArray[Any]]]
Result = TypeVar("Result")


class Faulty(ModelRefused):
    """The back end crashed, hung or cannot be loaded, as against declining one model."""


@dataclass(frozen=True)
class Trial:
    backend: Backend
    threads: int
    outputs: list[NDArray[Any]]  # real values, flat, with the samples end to end
    timing: Timing
    peak_memory_bytes: int | None
    delegated_share: float | None
    energy_mj: float | None


def run_trial(
    path: Path,
    backend: Backend,
    threads: int,
    inputs: Inputs,
    meter: Meter | None = None,
    time_limit_s: float = 0,
    to_beat_ms: float | None = None,
) -> Trial | None:
    """None when the back end declines the model, or is plainly slower than `to_beat_ms`."""

    def work() -> Trial | str | None:
        try:
            return _measure(path, backend, threads, inputs, meter, to_beat_ms)
        except LibraryRefused:
            raise
        except ModelRefused as error:
            return str(error)

    resumed: list[int] = []
    signal.signal(signal.SIGCONT, lambda number, _: resumed.append(number))
    while True:
        resumed.clear()
        try:
            outcome = _isolated_within(time_limit_s, work) if time_limit_s else isolated(work)
        except LibraryRefused as error:
            raise Faulty(f"its library does not load ({error})") from None
        except ModelRefused as error:
            raise Faulty(str(error)) from None
        except TimeoutError:
            if not resumed:
                raise Faulty(f"it gave no answer in {time_limit_s:g} s") from None
        if not resumed:  # a pause for heat is neither a hang nor a latency, so that trial is repeated
            break
    if isinstance(outcome, str):
        raise ModelRefused(outcome)
    return outcome


def _isolated_within(limit_s: float, work: Callable[[], Result]) -> Result:
    """Raises TimeoutError once the fork has run or slept this long. Waiting for a core does not count."""
    fork = ctypes.c_int.from_buffer(mmap.mmap(-1, 4))  # its process id, in memory that it shares
    spent_s = cpu_s = 0.0

    def announced() -> Result:
        fork.value = os.getpid()
        return work()

    def look(*_: object) -> None:
        nonlocal spent_s, cpu_s
        if fork.value:
            before_s, (wants_core, cpu_s) = cpu_s, activity(fork.value)
            spent_s += min(LOOK_EVERY_S, max(0, cpu_s - before_s)) if wants_core else LOOK_EVERY_S
            if spent_s > limit_s:
                with suppress(ProcessLookupError):
                    os.kill(fork.value, signal.SIGKILL)

    handler = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, LOOK_EVERY_S, LOOK_EVERY_S)
    try:
        return isolated(announced)
    except MemoryError:  # what `isolated` makes of SIGKILL
        if spent_s > limit_s:
            raise TimeoutError from None
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def _measure(
    path: Path, backend: Backend, threads: int, inputs: Inputs, meter: Meter | None, to_beat_ms: float | None
) -> Trial | None:
    before = Sysroot().table("proc/self/status")
    model = path.read_bytes()
    runner = open_runner(model, backend, threads, shapes=[values.shape for values in inputs[0]])
    rows, took_ms = [], []
    for sample in (*inputs, inputs[0]):
        start = time.perf_counter()
        rows.append(runner.run(sample))
        took_ms.append((time.perf_counter() - start) * 1000)
    peak = _peak_bytes(before, Sysroot().table("proc/self/status"))
    share = delegated_share(runner, model, backend)
    if (to_beat_ms and min(took_ms) > to_beat_ms) or (backend.library and share == 0):
        return None
    timing = time_calls([lambda: runner.run(inputs[0])], TIMING_S)[0]
    energy = millijoules_per_call(meter, lambda: runner.run(inputs[0])) if meter else None
    outputs = [
        port.decode(np.concatenate([row[n].ravel() for row in rows[:-1]]))
        for n, port in enumerate(runner.outputs)
    ]
    return Trial(backend, threads, outputs, timing, peak, share, energy)


def _peak_bytes(before: dict[str, float], after: dict[str, float]) -> int | None:
    """Less the runtime's own code, which a fork faults in anew and which every rung shares."""
    if "VmHWM" not in after or "VmRSS" not in before:
        return None
    code = after.get("RssFile", 0) - before.get("RssFile", 0)
    kilobytes = after["VmHWM"] - before["VmRSS"] - code
    return int(kilobytes * 1024) if kilobytes > 0 else None
