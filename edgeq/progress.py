"""How far long work has come."""

from __future__ import annotations

from dataclasses import dataclass, replace

LEAST_SECONDS = 2.0


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int = 0  # 0 where the stage's length is not known
    paused: bool = False  # the stage then says why
    seconds_left: float | None = None  # of this stage, once it has run long enough to tell


class StageClock:
    """Adds the time left to each update, from the pace of its stage so far."""

    def __init__(self) -> None:
        self._first, self._started = Progress(""), 0.0

    def timed(self, update: Progress, now: float) -> Progress:
        if update.stage != self._first.stage or update.done <= self._first.done:
            self._first, self._started = update, now
        done, elapsed = update.done - self._first.done, now - self._started
        if not done or elapsed < LEAST_SECONDS:
            return update
        return replace(update, seconds_left=max(update.total - update.done, 0) * elapsed / done)
