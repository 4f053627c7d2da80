"""The only door to sensor files. Whatever is denied, absent, garbled or stuck reads as None."""

from __future__ import annotations

import math
import os
import threading
import time
from fnmatch import fnmatchcase
from pathlib import Path

from edgeq.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_ENTRIES = 512
REST_FACTOR = 20  # a read that stalled for a second is left alone for twenty


def to_number(text: str | None) -> float | None:
    """The number that starts a reading such as '3 %' or '23@300000000Hz'."""
    try:
        value = float((text or "").replace("@", " ").replace("%", " ").split()[0])
    except (ValueError, IndexError):
        return None
    return value if abs(value) < 1e20 else None  # also false for NaN


def within(value: float | None, low: float, high: float, divisor: float = 1) -> float | None:
    """A reading in its unit, or None where it is absurd."""
    return value / divisor if value is not None and low <= value / divisor <= high else None


class Sysroot:
    """Paths are relative, as in 'proc/meminfo'. With a folder, nothing of the host is read or run."""

    def __init__(self, folder: Path | None = None) -> None:
        if folder is not None and not folder.is_dir():
            raise InputError(f"{folder}: no such folder. Give --sysroot a folder that holds sys/ and proc/.")
        self.is_host = folder is None
        self.is_copy = folder is not None and not os.path.ismount(folder / "sys")  # no kernel answers
        self.seen: dict[str, str | None] | None = None  # a capture collects here; None is bare presence
        self._prefix = "/" if folder is None else f"{folder.absolute()}/"
        self._reading: dict[int, tuple[str, float]] = {}
        self._resting_until: dict[str, float] = {}

    def text(self, path: str) -> str | None:
        started = time.monotonic()
        if started < self._resting_until.get(path, 0):
            return None
        self._reading[threading.get_ident()] = (path, started)
        try:
            content = self._read(self._prefix + path).decode(errors="replace")
        except (OSError, ValueError):
            return None
        finally:
            del self._reading[threading.get_ident()]
            if self._resting_until.pop(path, 0) == math.inf:
                self._resting_until[path] = started + REST_FACTOR * (time.monotonic() - started)
        if self.seen is not None:
            self.seen[path] = content
        return content.strip("\0 \t\r\n") or None

    def number(self, path: str) -> float | None:
        return to_number(self.text(path))

    def table(self, path: str) -> dict[str, float]:
        """A file of 'name: number' or 'name number' lines."""
        rows = (line.replace(":", " ").split(None, 1) for line in (self.text(path) or "").splitlines())
        numbers = {row[0]: to_number(row[1]) for row in rows if len(row) == 2}
        return {name: value for name, value in numbers.items() if value is not None}

    def find(self, folder: str, *patterns: str) -> list[str]:
        """The paths in a folder whose names match a pattern, in numeric order."""
        try:
            names = os.listdir(self._prefix + folder)
        except (OSError, ValueError):
            return []
        matching = (name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns))
        paths = [f"{folder}/{name}" for name in sorted(matching, key=lambda name: (len(name), name))]
        if self.seen is not None:
            self.seen |= {path: None for path in paths if path not in self.seen}
        return paths[:MAX_ENTRIES]

    def command(self, *words: str, every_s: float = 30) -> str | None:
        """A vendor tool's latest output. In a folder, the output that a capture kept of it."""
        path = f"commands/{'_'.join(words)}"
        if not self.is_host:
            return self.text(path)
        from edgeq.device.commands import latest_output

        output = latest_output(words, every_s)
        if self.seen is not None and output is not None:
            self.seen[path] = output
        return output

    def give_up_on(self, thread: threading.Thread, after_s: float) -> bool:
        """If this thread has been in one read for too long, skip that file until the read returns."""
        path, started = self._reading.get(thread.ident or 0, ("", math.inf))
        if time.monotonic() - started < after_s:
            return False
        self._resting_until[path] = math.inf
        if self._reading.get(thread.ident or 0) != (path, started):  # it returned just now
            self._resting_until.pop(path, None)
        return True

    def _read(self, path: str) -> bytes:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            content = b""
            while len(content) < MAX_FILE_BYTES and (block := os.read(descriptor, 1 << 14)):
                content += block
            return content
        finally:
            os.close(descriptor)
