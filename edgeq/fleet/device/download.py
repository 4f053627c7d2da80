"""One file, fetched a window of chunks at a time. The file's own length is the place to resume."""

from __future__ import annotations

import os
import time
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from pathlib import Path

from edgeq.fleet.device.wiring import Wiring
from edgeq.fleet.orders import Blob
from edgeq.fleet.wire import (
    CHUNK_BYTES,
    WINDOW_CHUNKS,
    Chunk,
    Rejected,
    chunk_count,
    chunk_topic,
    encode,
    require,
)

SHORTEST_WAIT_S = 2.0
LONGEST_WAIT_S = 300.0
WINDOW_S = 4.0  # a command queues behind the window, so a slow link gets a short one
SMALL_FILE_CHUNKS = 2  # not worth a round trip to measure the link


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Download:
    """Reads the chunks that the broker retains, and asks the operator for any that are not."""

    def __init__(
        self, wiring: Wiring, blob: Blob, path: Path, finished: Callable[[OSError | None], None]
    ) -> None:
        self.blob = blob
        self._loop, self._link, self._settings = wiring.loop, wiring.link, wiring.settings
        self._path, self._finished = path, finished
        first, count = size_of(path) // CHUNK_BYTES, chunk_count(blob.bytes)  # a torn chunk is fetched again
        self._window = range(first, count if count <= SMALL_FILE_CHUNKS else first + 1)
        self._chunks: dict[int, bytes] = {}
        self._from_operator = False
        self._wait_s = SHORTEST_WAIT_S
        self._asked_s = self._waiting_since_s = time.monotonic()
        self._stopped = self._is_checking = False
        self._loop.later(self._wait_s, self._check_for_stall)
        self.ask()

    def ask(self) -> None:
        self._asked_s = self._waiting_since_s = time.monotonic()
        self._is_checking = False
        if self._from_operator:
            self._ask_operator()
        else:
            self._subscribe_window()

    def take(self, chunk: Chunk, from_operator: bool) -> None:
        if chunk.sha256 != self.blob.sha256 or chunk.index not in self._window:
            raise Rejected("unasked")
        try:
            content = b64decode(chunk.data, validate=True)
        except ValueError:
            raise Rejected("malformed") from None
        require(len(content) == min(CHUNK_BYTES, self.blob.bytes - chunk.index * CHUNK_BYTES))
        now_s = time.monotonic()
        # The operator's own link may be the slow one, and no answer of the broker's shows that.
        self._wait_s = min(LONGEST_WAIT_S, max(SHORTEST_WAIT_S, 4 * (now_s - self._waiting_since_s)))
        self._waiting_since_s, self._from_operator = now_s, from_operator
        self._chunks[chunk.index] = content
        if len(self._chunks) == len(self._window):
            self._write_window()

    def stop(self) -> None:
        self._stopped = True
        self._unsubscribe_window()

    def _next_window(self) -> range:
        """As many chunks as this link carries in WINDOW_S, going by the last window."""
        chunk_s = max(1e-6, self._waiting_since_s - self._asked_s) / len(self._window)
        count = max(1, min(WINDOW_CHUNKS, 4 * len(self._window), int(WINDOW_S / chunk_s)))
        first = self._window.stop
        return range(first, min(first + count, chunk_count(self.blob.bytes)))

    def _missing(self) -> list[int]:
        return [index for index in self._window if index not in self._chunks]

    def _subscribe_window(self) -> None:
        self._link.subscribe([chunk_topic(self._settings.name, self.blob.sha256, i) for i in self._missing()])

    def _unsubscribe_window(self) -> None:
        self._link.unsubscribe([chunk_topic(self._settings.name, self.blob.sha256, i) for i in self._window])

    def _ask_operator(self) -> None:
        request = encode({"sha256": self.blob.sha256, "want": self._missing()})
        self._link.publish(self._settings.topic("blob"), request)

    def _check_for_stall(self) -> None:
        """Silence alone proves nothing: one chunk can take minutes. So first let the broker's queue drain."""
        if self._stopped:
            return
        is_silent = time.monotonic() - self._waiting_since_s >= self._wait_s
        if is_silent and self._link.connected and not self._is_checking:
            self._is_checking = True
            self._link.after_backlog(partial(self._ask_again, self._waiting_since_s))
        self._loop.later(SHORTEST_WAIT_S / 2, self._check_for_stall)

    def _ask_again(self, silent_since_s: float) -> None:
        self._is_checking = False
        if not self._stopped and self._waiting_since_s == silent_since_s:
            self._wait_s, self._waiting_since_s = min(LONGEST_WAIT_S, 2 * self._wait_s), time.monotonic()
            self._subscribe_window()
            self._ask_operator()

    def _write_window(self) -> None:
        self._unsubscribe_window()
        failure = None
        try:
            if size_of(self._path) < self._window.start * CHUNK_BYTES:  # deleted meanwhile, so start over
                raise FileNotFoundError(self._path)
            with self._path.open("ab") as file:
                file.truncate(self._window.start * CHUNK_BYTES)
                file.writelines(self._chunks.pop(index) for index in self._window)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            failure = error
        self._window = self._next_window()
        if self._window and not failure:
            self.ask()
        else:
            self._stopped = True
            self._finished(failure)
