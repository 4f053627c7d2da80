"""One blocking step at a time, off the loop's thread."""

from __future__ import annotations

from edgeq.fleet.loop import Loop, Spawn, Task


class Worker:
    def __init__(self, loop: Loop, spawn: Spawn, after_each: Task) -> None:
        self.is_busy = False
        self.after_each = after_each  # on the loop's thread
        self._loop, self._spawn = loop, spawn

    def start(self, step: Task) -> None:
        def run() -> None:
            try:
                step()
            finally:
                self._loop.call(self._finish)

        self.is_busy = True
        self._spawn(run)

    def _finish(self) -> None:
        self.is_busy = False
        self.after_each()
