"""The rate at which an application calls, and the one at which it would if nothing held it back."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

# A rate is taken over at least this long and this many calls, or it would jump from report to report.
WINDOW_S, WINDOW_CALLS, KEPT_COUNTS = 2.0, 8, 64


class Count(NamedTuple):
    at_s: float
    calls: int
    waited_s: float
    busy_s: float  # at the last call, by a clock that stands still while the application waits for a goal


class Rates:
    def __init__(self, first: Count) -> None:
        self.rate_hz = self.wanted_hz = 0.0
        self._counts = deque([first], maxlen=KEPT_COUNTS)
        self._unlimited_hz = 0.0
        self._limited_at_s = float("-inf")

    def update(self, now: Count, is_limited: bool) -> None:
        counts = self._counts
        while (
            len(counts) > 1
            and now.at_s - counts[1].at_s >= WINDOW_S
            and now.calls - counts[1].calls >= WINDOW_CALLS
        ):
            counts.popleft()
        then = counts[0]
        counts.append(now)
        calls = max(0, now.calls - then.calls)
        self.rate_hz = calls / max(1e-3, now.at_s - then.at_s)
        if is_limited:
            self._limited_at_s = now.at_s
        if self._limited_at_s < then.at_s:
            self.wanted_hz = self._unlimited_hz = self.rate_hz
            return
        self._unlimited_hz = max(self._unlimited_hz, self.rate_hz)
        if now.waited_s == then.waited_s:  # it may be keeping to `rate_scale` by its own means
            self.wanted_hz = max(self.wanted_hz, self.rate_hz)
        elif calls:
            # After a wait a camera's next frame is ready at once, so the time between waits can overstate it.
            between_waits_hz = calls / max(1e-6, now.busy_s - then.busy_s)
            self.wanted_hz = min(self._unlimited_hz, between_waits_hz)
