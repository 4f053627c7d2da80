"""Run a job in a child process, under a time limit and a memory limit.

Runtimes abort on bad input; here that ends one job. This side imports neither NumPy nor a runtime.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from edgeq.device.android import why_killed
from edgeq.device.sysroot import Sysroot
from edgeq.errors import EdgeqError, error_for
from edgeq.progress import Progress, StageClock
from edgeq.runtime.activity import activity, used_bytes
from edgeq.runtime.job import Emit, Failed, Finished, Job, Result, decode, encode
from edgeq.runtime.spawning import idle_worker
from edgeq.units import format_bytes

POLL_S = 0.1
KEPT_LOG_BYTES = 4000


class JobDied(EdgeqError):
    """The child crashed, was cancelled or passed a limit, so it gave no answer."""


@dataclass(frozen=True)
class Limits:
    seconds: float | None = 6 * 3600  # time spent paused or waiting for a core does not count
    memory_bytes: int | None = None
    low_priority: bool = True
    attended: bool = False  # a person waits, so even at low priority it gets a share of a busy core


def run_job(
    job: Job[Result],
    limits: Limits | None = None,
    on_event: Emit = lambda event: None,
    should_pause: Callable[[], bool] = lambda: False,
    should_cancel: Callable[[], bool] = lambda: False,
) -> Result:
    limits = limits or Limits()
    child = _start(job, limits)
    assert child.stdout and child.stderr
    events, log = child.stdout.fileno(), child.stderr.fileno()
    unread = {events: b"", log: b""}
    limiter, clock = _Limiter(child.pid, limits), StageClock()
    try:
        while True:
            for descriptor in select.select([events, log], [], [], POLL_S)[0]:
                chunk = os.read(descriptor, 1 << 16)
                if not chunk and descriptor == events:
                    raise _death(child, unread[log])
                unread[descriptor] += chunk
            unread[log] = unread[log][-KEPT_LOG_BYTES:]
            messages, unread[events] = decode(unread[events])
            for message in messages:
                if isinstance(message, Finished):
                    return cast(Result, message.result)
                if isinstance(message, Failed):
                    if message.traceback:  # here, as a caller may turn the error into a note
                        print(f"In the job:\n{message.traceback}", file=sys.stderr)
                    raise error_for(message.exit_code, message.message)
                on_event(clock.timed(message, time.monotonic()) if isinstance(message, Progress) else message)
            if should_cancel():
                raise JobDied("The job was cancelled.")
            limiter.enforce(should_pause())
    finally:
        _signal_group(child.pid, signal.SIGKILL)
        child.stdout.close()
        child.stderr.close()
        child.wait()


def _start(job: Job[Result], limits: Limits) -> subprocess.Popen[bytes]:
    child = idle_worker()
    assert child.stdin
    with suppress(BrokenPipeError), child.stdin:
        child.stdin.write(encode((job, os.getpid(), limits.low_priority, limits.attended)))
    return child


def _signal_group(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _death(child: subprocess.Popen[bytes], log: bytes) -> JobDied:
    assert child.stderr
    _signal_group(child.pid, signal.SIGKILL)
    code = child.wait()
    last_words = (log + child.stderr.read()).decode(errors="replace").strip().splitlines()[-1:]
    if code == -signal.SIGKILL:
        return JobDied(f"The job was killed, {why_killed(Sysroot())}")
    cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return JobDied(f"The runtime crashed ({': '.join([str(cause), *last_words])[:300]}). Check the model.")


class _Limiter:
    def __init__(self, pid: int, limits: Limits) -> None:
        self._pid, self._limits = pid, limits
        self._paused = False
        self._running_s = self._cpu_s = 0.0
        self._checked_at = time.monotonic()

    def enforce(self, pause: bool) -> None:
        now, (wants_core, cpu_s) = time.monotonic(), activity(self._pid)
        elapsed_s = 0 if self._paused else now - self._checked_at
        self._running_s += min(elapsed_s, max(0, cpu_s - self._cpu_s)) if wants_core else elapsed_s
        self._checked_at, self._cpu_s = now, cpu_s
        if pause != self._paused:
            _signal_group(self._pid, signal.SIGSTOP if pause else signal.SIGCONT)
            self._paused = pause
        seconds, memory_bytes = self._limits.seconds, self._limits.memory_bytes
        if seconds is not None and self._running_s > seconds:
            raise JobDied(f"The job passed its time limit of {seconds:g} s. Raise it, or use less effort.")
        if memory_bytes is not None and (used := used_bytes(self._pid)) > memory_bytes:
            raise JobDied(
                f"The job passed its memory limit of {format_bytes(memory_bytes)}. "
                f"Raise it well above {format_bytes(used)}, or use a smaller model."
            )
