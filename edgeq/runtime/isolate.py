"""Try something in a fork of this job. A runtime that aborts on one candidate then costs only it."""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from edgeq.runtime.debugging import debug_traceback
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.worker import Killed, die_with_parent

Result = TypeVar("Result")


def return_free_memory() -> None:
    """glibc keeps freed arrays for reuse, and a fork that reuses them doubles them."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)


def isolated(work: Callable[[], Result]) -> Result:
    return_free_memory()
    result: Result = _finish(*_start(work))
    return result


def isolated_each(works: Sequence[Callable[[], Result]], at_once: int) -> Iterator[Result]:
    """The results in order, from several forks that run side by side."""
    return_free_memory()
    running: deque[tuple[int, int]] = deque()
    try:
        for work in works:
            if len(running) >= at_once:
                yield _finish(*running.popleft())
            running.append(_start(work))
        while running:
            yield _finish(*running.popleft())
    finally:
        for child, reading in running:
            os.kill(child, signal.SIGKILL)
            os.close(reading)
            os.waitpid(child, 0)


def _start(work: Callable[[], object]) -> tuple[int, int]:
    """The fork's id, and the pipe on which it answers."""
    reading, writing = os.pipe()
    parent = os.getpid()
    with warnings.catch_warnings():
        # The only other threads are BLAS's, which allow a fork.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            die_with_parent(parent)
            os.close(reading)
            with os.fdopen(writing, "wb") as pipe:
                try:
                    pickle.dump((work(), None, ""), pipe)
                except Exception as error:
                    pickle.dump((None, error, debug_traceback()), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    return child, reading


def _finish(child: int, reading: int) -> Any:
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGKILL:
        raise Killed
    if code or not answer:
        raise ModelRefused(f"the runtime crashed ({signal.strsignal(-code) if code < 0 else code})")
    result, failure, traceback = pickle.loads(answer)
    if failure is not None:
        # A pickled error has lost its traceback.
        raise failure from Exception(f"In a fork:\n{traceback}") if traceback else None
    return result
