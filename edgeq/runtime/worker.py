"""The child's side of a job: the request comes on stdin, and events and the result go to stdout."""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import signal
import sys
from contextlib import suppress
from types import ModuleType

from edgeq.device.android import why_killed
from edgeq.device.sysroot import Sysroot
from edgeq.errors import EdgeqError
from edgeq.runtime.debugging import debug_traceback, unexpected
from edgeq.runtime.job import Failed, Finished, decode, encode

PR_SET_PDEATHSIG = 1
ATTENDED_NICENESS = 5  # a quarter of a core that something else wants; idle priority gets a 300th


class Killed(MemoryError):
    """A fork of the job got SIGKILL, which mostly means that memory ran out."""


def die_with_parent(parent: int) -> None:
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _yield_to_the_application(attended: bool) -> None:
    os.nice(niceness := ATTENDED_NICENESS if attended else 19)
    if not attended:
        with suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    # A new session has its own scheduling group, whose share ignores the process's niceness.
    for path, value in (("autogroup", str(niceness)), ("oom_score_adj", "1000")):
        with suppress(OSError), open(f"/proc/self/{path}", "w") as file:
            file.write(value)


def _imported(module: str) -> ModuleType:
    """Modules live as long as the job. Collecting among them wastes time, and un-shares a fork's pages."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def serve(preload: str | None = None) -> None:
    # Native libraries print to stdout, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if preload:
        with suppress(Exception):  # a job that needs it meets the same failure, and reports it
            _imported(preload)
    if not (request := sys.stdin.buffer.read()):
        os._exit(0)
    ((job, parent, low_priority, attended),), _ = decode(request)
    die_with_parent(parent)
    if low_priority:
        _yield_to_the_application(attended)

    def send(message: object) -> None:
        answers.write(encode(message))
        answers.flush()

    def fail(message: str, exit_code: int = 1) -> None:
        send(Failed(message, exit_code, debug_traceback()))

    try:
        module, function = job.handler.split(":")
        send(Finished(getattr(_imported(module), function)(job, send)))
    except EdgeqError as error:
        fail(str(error), error.exit_code)
    except Killed:
        fail(f"The job was killed, {why_killed(Sysroot())}")
    except MemoryError:
        fail("The job ran out of memory. Free some, or use less effort.")
    except Exception as error:
        fail(unexpected(error))
    os._exit(0)
