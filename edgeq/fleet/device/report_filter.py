"""Which readings are worth sending, so that an idle device stays within its bytes per day."""

from __future__ import annotations

import re

from edgeq.fleet.actions import Document
from edgeq.fleet.device.rate_limit import TokenBucket
from edgeq.fleet.wire import dig, encode

BURST_SHARE = 0.05  # of a day's bytes
OVERHEAD_BYTES = 350  # for each message: envelope, topic, confirmation, and TLS, TCP and IP headers
NOTABLE_CELSIUS = 2.0
NOTABLE_PERCENT = 2.0
NOTABLE_LATENCY_SHARE = 0.25


def _changed_by(old: Document, new: Document, step: float, *path: str) -> bool:
    before, after = dig(old, float, *path), dig(new, float, *path)
    return before != after if before is None or after is None else abs(after - before) > step


def _discrete_state(metrics: Document) -> object:
    return (
        dig(metrics, bool, "snapshot", "thermal", "throttled"),
        dig(metrics, bool, "snapshot", "battery", "charging"),
        {
            name: (dig(model, str, "active"), bool(dig(model, int, "errors")))
            for name, model in (dig(metrics, dict, "models") or {}).items()
        },
    )


def _differs_notably(old: Document, new: Document) -> bool:
    latencies = [("models", name, "latency_ms") for name in dig(new, dict, "models") or {}]
    return (
        _discrete_state(old) != _discrete_state(new)
        or _changed_by(old, new, NOTABLE_CELSIUS, "snapshot", "thermal", "celsius")
        or _changed_by(old, new, NOTABLE_PERCENT, "snapshot", "battery", "percent")
        or any(
            _changed_by(old, new, NOTABLE_LATENCY_SHARE * (dig(old, float, *at) or 0), *at)
            for at in latencies
        )
    )


class MetricsFilter:
    """Passes a reading that is news or that is due, while the day's bytes last."""

    def __init__(self, heartbeat_s: float, bytes_per_day: int) -> None:
        self._heartbeat_s = heartbeat_s
        self._bytes = TokenBucket(bytes_per_day * (1 - BURST_SHARE) / 86400, bytes_per_day * BURST_SHARE)
        self._last: Document | None = None
        self._last_s = 0.0

    def passes(self, metrics: Document, now_s: float) -> bool:
        wanted = (
            self._last is None
            or now_s - self._last_s >= self._heartbeat_s
            or _differs_notably(self._last, metrics)
        )
        if not wanted or not self._bytes.take(len(encode(metrics)) + OVERHEAD_BYTES, now_s):
            return False
        self._last, self._last_s = metrics, now_s
        return True


def without_readings(state: Document) -> Document:
    """A state without the readings quoted in its reasons, which change at every poll."""
    models = {
        name: {**model, "reason": re.sub(r"[\d.]+", "", str(model.get("reason")))}
        for name, model in state.get("models", {}).items()
    }
    return {**state, "models": models}


def downsample(waiting: list[bytes]) -> list[bytes]:
    """Drop every other reading of the older half: the past gets coarser, the present stays whole."""
    half = len(waiting) // 2
    return waiting[1:half:2] + waiting[half:]
