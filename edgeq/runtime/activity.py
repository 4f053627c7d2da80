"""What a process is doing, read from /proc. Where that is closed, it seems idle and empty."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def _family(pid: int) -> list[int]:
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [pid, *(each for child in children for each in _family(int(child)))]
    return [pid]


def _stat(folder: Path) -> list[bytes]:
    with suppress(OSError):
        return (folder / "stat").read_bytes().rpartition(b")")[2].split()
    return []


def activity(pid: int) -> tuple[bool, float]:
    """Whether any thread of it or its children runs or waits for a core, and their CPU seconds so far."""
    wants_core, ticks = False, 0
    for folder in (Path(f"/proc/{each}") for each in _family(pid)):
        ticks += sum(map(int, _stat(folder)[11:15]))  # user and system, its own and its ended children's
        with suppress(OSError):
            wants_core |= any(_stat(thread)[:1] == [b"R"] for thread in (folder / "task").iterdir())
    return wants_core, ticks / os.sysconf("SC_CLK_TCK")


def _own_bytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0]) * 1024
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def used_bytes(pid: int) -> int:
    """The proportional set size of it and its children."""
    return sum(map(_own_bytes, _family(pid)))
