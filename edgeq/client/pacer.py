"""The rate that the daemon advises, and the sleep that keeps to it."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass

LONGEST_NAP_S = 0.1  # so that new advice acts on a wait that has begun
CREDIT_S = 0.05  # a sleep that ran over is made up, but a pause does not buy a burst
MOST_CALLS_OWED = 32  # calls that were made with no wait in between are not all paid for later


@dataclass(frozen=True)
class Advice:
    rate_scale: float = 1.0
    max_rate_hz: float | None = None
    until_s: float = 0.0  # by time.monotonic; a daemon that is gone must not slow an application for ever
    for_goal: bool = False  # the owner asked for it, as against the daemon's own advice in an emergency


NO_LIMIT = Advice()


class Pacer:
    """A token bucket: each call is a debt, which time pays off at the advised rate."""

    def __init__(self) -> None:
        self.calls, self.waited_s = 0, 0.0
        self._advice = NO_LIMIT
        self._lock = threading.Lock()
        self._counted_calls, self._debt, self._counted_at_s = 0, 0.0, time.monotonic()

    @property
    def advice(self) -> Advice:
        advice = self._advice
        return advice if time.monotonic() < advice.until_s else NO_LIMIT

    def follow(self, advice: Advice) -> None:
        self._advice = advice

    def wait(self, deadline_s: float = math.inf) -> float:
        slept_s = 0.0
        while (nap_s := min(LONGEST_NAP_S, self._time_owed_s(), deadline_s - time.monotonic())) > 0:
            began_s = time.monotonic()
            time.sleep(nap_s)
            slept_s += nap_s
            self.waited_s += time.monotonic() - began_s
        return slept_s

    def wait_for_goal(self, deadline_s: float = math.inf) -> float:
        """For a program that never asked to be paced: only a goal of the owner's slows it."""
        if self.advice.for_goal:
            return self.wait(deadline_s)
        self._counted_calls = self.calls  # none of them is owed when a goal starts to limit
        return 0.0

    def _time_owed_s(self) -> float:
        with self._lock:
            rate_hz, calls, now_s = self.advice.max_rate_hz, self.calls, time.monotonic()
            if rate_hz:
                debt = self._debt + calls - self._counted_calls - (now_s - self._counted_at_s) * rate_hz
                self._debt = min(MOST_CALLS_OWED, max(-CREDIT_S * rate_hz, debt))
            else:
                self._debt = 0.0
            self._counted_calls, self._counted_at_s = calls, now_s
            return self._debt / rate_hz if rate_hz else 0.0
