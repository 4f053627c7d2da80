"""One file, fetched a window of chunks at a time. The file's own length is the place to resume."""

from __future__ import annotations

import os
import time
from base64 import b64decode
from collections.abc import Callable
from pathlib import Path

from edgeq.fleet.actions import Document
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop
from edgeq.fleet.orders import Blob
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import (
    CHUNK_BYTES,
    WINDOW_CHUNKS,
    Rejected,
    chunk_count,
    chunk_topic,
    encode,
    need,
    topic,
)

SHORTEST_WAIT_S = 2.0
LONGEST_WAIT_S = 300.0


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Download:
    """Reads the chunks that the broker retains, and asks the operator for any that are not."""

    def __init__(
        self,
        loop: Loop,
        link: Link,
        settings: FleetSettings,
        blob: Blob,
        path: Path,
        finished: Callable[[OSError | None], None],
    ) -> None:
        self.blob = blob
        self._loop, self._link, self._settings = loop, link, settings
        self._path, self._finished = path, finished
        self._window = self._window_from(size_of(path) // CHUNK_BYTES)  # a torn last chunk is fetched again
        self._chunks: dict[int, bytes] = {}
        self._from_operator = False
        self._wait_s = SHORTEST_WAIT_S
        self._waiting_since_s = time.monotonic()
        self._stopped = False
        self._loop.later(self._wait_s, self._check_for_stall)
        self.ask()

    def ask(self) -> None:
        self._waiting_since_s = time.monotonic()
        if self._from_operator:
            self._ask_operator()
        else:
            self._subscribe_window()

    def take(self, chunk: Document, from_operator: bool) -> None:
        index = need(chunk, int, "index")
        if chunk.get("sha256") != self.blob.sha256 or index not in self._window:
            raise Rejected("unasked")
        try:
            content = b64decode(need(chunk, str, "data"), validate=True)
        except ValueError:
            raise Rejected("malformed") from None
        if len(content) != min(CHUNK_BYTES, self.blob.bytes - index * CHUNK_BYTES):
            raise Rejected("malformed")
        now_s = time.monotonic()
        # A slow link earns a longer wait, so that it is not sent the same chunk twice.
        self._wait_s = min(LONGEST_WAIT_S, max(SHORTEST_WAIT_S, 4 * (now_s - self._waiting_since_s)))
        self._waiting_since_s, self._from_operator = now_s, from_operator
        self._chunks[index] = content
        if len(self._chunks) == len(self._window):
            self._write_window()

    def stop(self) -> None:
        self._stopped = True
        self._unsubscribe_window()

    def _window_from(self, first: int) -> range:
        return range(first, min(first + WINDOW_CHUNKS, chunk_count(self.blob.bytes)))

    def _missing(self) -> list[int]:
        return [index for index in self._window if index not in self._chunks]

    def _subscribe_window(self) -> None:
        self._link.subscribe([chunk_topic(self._settings.name, self.blob.sha256, i) for i in self._missing()])

    def _unsubscribe_window(self) -> None:
        self._link.unsubscribe([chunk_topic(self._settings.name, self.blob.sha256, i) for i in self._window])

    def _ask_operator(self) -> None:
        request = encode({"sha256": self.blob.sha256, "want": self._missing()})
        self._link.publish(topic(self._settings.name, self._settings.device, "blob"), request)

    def _check_for_stall(self) -> None:
        if self._stopped:
            return
        if time.monotonic() - self._waiting_since_s >= self._wait_s and self._link.connected:
            self._wait_s, self._waiting_since_s = min(LONGEST_WAIT_S, 2 * self._wait_s), time.monotonic()
            self._subscribe_window()
            self._ask_operator()
        self._loop.later(SHORTEST_WAIT_S / 2, self._check_for_stall)

    def _write_window(self) -> None:
        self._unsubscribe_window()
        failure = None
        try:
            with self._path.open("ab") as file:
                file.truncate(self._window.start * CHUNK_BYTES)
                file.writelines(self._chunks.pop(index) for index in self._window)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            failure = error
        self._window = self._window_from(self._window.stop)
        if self._window and not failure:
            self.ask()
        else:
            self._stopped = True
            self._finished(failure)
