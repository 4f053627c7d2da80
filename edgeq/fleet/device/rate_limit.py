"""A rate limit that allows bursts."""

from __future__ import annotations


class TokenBucket:
    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._left = burst
        self._last_s: float | None = None

    def take(self, amount: float, now_s: float) -> bool:
        """The last amount may overdraw, so that no amount is too large ever to pass."""
        if self._last_s is not None:
            self._left = min(self._burst, self._left + (now_s - self._last_s) * self._per_second)
        self._last_s = now_s
        if self._left <= 0:
            return False
        self._left -= amount
        return True
