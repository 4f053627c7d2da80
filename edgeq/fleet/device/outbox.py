"""Results and events that the broker has not confirmed, one file each."""

from __future__ import annotations

import re
import threading
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.fleet.wire import Rejected, decode

MAX_MESSAGES = 500
MAX_BYTES = 1_000_000

_FILE_NAME = re.compile(r"\d{12}\.(event|result)")


class Outbox:
    """Safe on any thread. When full it drops the oldest event, and a result only if no event is left."""

    def __init__(self, folder: Path) -> None:
        self.dropped = 0
        self._folder = folder
        self._lock = threading.Lock()
        self._waiting: dict[str, bytes] = {}
        with suppress(OSError):
            for path in sorted(folder.iterdir()):
                self._recover(path)
        self._number = max((int(name[:12]) for name in self._waiting), default=0)

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, kind: str, payload: bytes) -> None:
        with self._lock:
            self._number += 1
            name = f"{self._number:012}.{kind}"
            self._waiting[name] = payload
            with suppress(OSError, EdgeqError):  # on a full disk it still waits in memory
                self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._folder.mkdir(exist_ok=True)
                write_atomically(self._folder / name, payload, 0o600)
            while len(self._waiting) > MAX_MESSAGES or sum(map(len, self._waiting.values())) > MAX_BYTES:
                self._delete(min(self._waiting, key=lambda each: (each.endswith("result"), each)))
                self.dropped += 1

    def oldest(self, count: int, but: Container[str] = ()) -> list[tuple[str, str, bytes]]:
        """Each one's handle, kind and payload. `but` names kinds to leave out."""
        with self._lock:
            names = [name for name in self._waiting if name[13:] not in but]
            return [(name, name[13:], self._waiting[name]) for name in names[:count]]

    def confirm(self, handle: str) -> None:
        with self._lock:
            self._delete(handle)

    def _delete(self, name: str) -> None:
        self._waiting.pop(name, None)
        with suppress(OSError):
            (self._folder / name).unlink()

    def _recover(self, path: Path) -> None:
        with suppress(OSError, Rejected):
            if _FILE_NAME.fullmatch(path.name):
                decode(payload := path.read_bytes())
                self._waiting[path.name] = payload
                return
        self._delete(path.name)  # half written, or rotten
