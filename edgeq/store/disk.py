"""The store's disk: whether it takes writes, and some room kept in reserve for when it is full.

Decisions and orders are small records. With the reserve they can still be written, so a device
with a full disk goes on switching, and can be told to remove a model.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgeq.errors import EdgeqError

RESERVE = "reserve"
RESERVE_BYTES = 1 << 21
# Whatever filled the disk may take all that is freed, so the reserve is given up in small steps.
STEP_BYTES = 1 << 15
FULL_BELOW_BYTES = 2 * RESERVE_BYTES


def free_bytes(root: Path) -> int | None:
    try:
        disk = os.statvfs(root)
    except OSError:
        return None
    return disk.f_bavail * disk.f_frsize


def disk_problem(root: Path) -> str | None:
    """'read-only', 'full' or None."""
    try:
        disk = os.statvfs(root)
    except OSError:
        return None
    if disk.f_flag & os.ST_RDONLY:
        return "read-only"
    has_no_inodes = disk.f_files > 0 and disk.f_favail == 0
    return "full" if disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES or has_no_inodes else None


def fill_reserve(root: Path) -> None:
    """Writes nothing while the reserve is whole, or while there is no room to spare for it."""
    path = root / RESERVE
    with suppress(OSError):
        lacking = RESERVE_BYTES - (path.stat().st_size if path.exists() else 0)
        if lacking > 0 and (free_bytes(root) or 0) >= FULL_BELOW_BYTES + lacking:
            with path.open("ab") as file:
                file.write(os.urandom(lacking))  # a disk that compresses would give zeros no room


def write_using_reserve(root: Path, write: Callable[[], None]) -> None:
    while True:
        try:
            return write()
        except (EdgeqError, OSError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if getattr(cause, "errno", None) not in (errno.ENOSPC, errno.EDQUOT) or not _shrink_reserve(root):
                raise


def _shrink_reserve(root: Path) -> bool:
    try:
        size = (root / RESERVE).stat().st_size
        os.truncate(root / RESERVE, max(0, size - STEP_BYTES))
    except OSError:
        return False
    return size > 0
