"""Start the process that runs a job. This imports little, so that a command can call it before all else."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # kernels/parallel.py says why
# glibc gives each thread a heap of its own, and each keeps what it frees.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}

_waiting: dict[int, subprocess.Popen[bytes]] = {}  # by user id, as a command may give up root meanwhile


def python_running(code: str) -> list[str]:
    """With -c and an explicit path, as -m would let a file in the working folder shadow a module."""
    path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
    return [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {code}", *path]


def _spawn(preload: str | None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        python_running(f"from edgeq.runtime.worker import serve; serve({preload!r})"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | ONE_BLAS_THREAD | ONE_HEAP,
        start_new_session=True,
    )


def idle_worker() -> subprocess.Popen[bytes]:
    """A process that waits for a job on its stdin."""
    return _waiting.pop(os.geteuid(), None) or _spawn(None)


@contextmanager
def worker_in_advance(preload: str) -> Iterator[None]:
    """The next job's process imports this module now, while the caller is still busy with its own imports."""
    user = os.geteuid()
    _waiting[user] = _spawn(preload)
    try:
        yield
    finally:
        if unused := _waiting.pop(user, None):
            with unused, suppress(PermissionError):  # root's ends by itself once its stdin is closed
                unused.kill()
