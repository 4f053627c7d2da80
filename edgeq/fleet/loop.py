"""Sockets and timers on one thread. It carries one device's link, or a benchmark's ten thousand.

asyncio would do, but importing it costs the daemon megabytes that it does not have.
"""

from __future__ import annotations

import heapq
import itertools
import math
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Task = Callable[[], object]
Spawn = Callable[[Task], object]  # runs blocking work off the loop's thread
LONGEST_SLEEP_S = 3600.0


class Loop:
    """Only `call` may be used from another thread."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, Task]] = []
        self._order = itertools.count()
        self._calls: deque[Task] = deque()
        self._alarm, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self.watch(self._alarm.fileno(), lambda: self._alarm.recv(4096))

    def call(self, task: Task) -> None:
        self._calls.append(task)
        with suppress(OSError):  # full, so already woken; or closed
            self._waker.send(b"!")

    def later(self, delay_s: float, task: Task) -> None:
        heapq.heappush(self._timers, (time.monotonic() + delay_s, next(self._order), task))

    def watch(self, descriptor: int, task: Task, writing: bool = False) -> None:
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if writing else 0)
        try:
            self._selector.modify(descriptor, events, task)
        except KeyError:
            self._selector.register(descriptor, events, task)

    def forget(self, descriptor: int) -> None:
        with suppress(KeyError):
            self._selector.unregister(descriptor)

    def run_until(self, done: Callable[[], object], timeout_s: float = math.inf) -> bool:
        deadline = time.monotonic() + timeout_s
        while not done():
            now = time.monotonic()
            if now >= deadline:
                return False
            wake = min(deadline, now + LONGEST_SLEEP_S, self._timers[0][0] if self._timers else math.inf)
            for key, _ in self._selector.select(0 if self._calls else max(0.0, wake - now)):
                key.data()
            for _ in range(len(self._calls)):
                self._calls.popleft()()
            while self._timers and self._timers[0][0] <= now:
                heapq.heappop(self._timers)[2]()
        return True

    def run_for(self, seconds: float) -> None:
        self.run_until(lambda: False, seconds)

    def close(self) -> None:
        self._selector.close()
        self._alarm.close()
        self._waker.close()
