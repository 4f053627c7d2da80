"""Locks on folders. They need no file, so they work on a full disk, and they die with their holder."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeq.errors import EdgeqError

RETRY_S = 0.005


class Busy(EdgeqError):
    """Another process or thread holds the lock."""


@contextmanager
def holding(folder: Path, wait_s: float = 0) -> Iterator[None]:
    descriptor, process = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), os.getpid()
    try:
        deadline = time.monotonic() + wait_s
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Busy(
                        f"{folder}: another edgeq is working here. Try again when it is done."
                    ) from None
                time.sleep(RETRY_S)
        yield
    finally:
        if os.getpid() == process:  # closing is not enough where another thread has forked meanwhile
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_held(folder: Path) -> bool:
    try:
        with holding(folder):
            return False
    except Busy:
        return True
    except OSError:
        return False
