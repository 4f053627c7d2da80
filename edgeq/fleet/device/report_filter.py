"""Which readings are worth sending, so that an idle device stays within its bytes per day."""

from __future__ import annotations

import re

from edgeq.fleet.device.rate_limit import TokenBucket
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import Metrics
from edgeq.fleet.wire import Document, encode

BURST_SHARE = 0.05  # of a day's bytes
OVERHEAD_BYTES = 350  # for each message: envelope, topic, confirmation, and TLS, TCP and IP headers
NOTABLE_CELSIUS = 2.0
NOTABLE_PERCENT = 2.0
NOTABLE_LATENCY_SHARE = 0.25


def _moved(before: float | None, after: float | None, step: float) -> bool:
    return before != after if before is None or after is None else abs(after - before) > step


def _discrete_state(metrics: Metrics) -> object:
    models = {name: (model.active, bool(model.errors)) for name, model in metrics.models.items()}
    return metrics.snapshot.thermal.throttled, metrics.snapshot.battery.charging, models


def _differs_notably(old: Metrics, new: Metrics) -> bool:
    latencies = ((model.latency_ms, new.models[name].latency_ms) for name, model in old.models.items())
    return (
        _discrete_state(old) != _discrete_state(new)
        or _moved(old.snapshot.thermal.celsius, new.snapshot.thermal.celsius, NOTABLE_CELSIUS)
        or _moved(old.snapshot.battery.percent, new.snapshot.battery.percent, NOTABLE_PERCENT)
        or any(_moved(before, after, NOTABLE_LATENCY_SHARE * (before or 0)) for before, after in latencies)
    )


class MetricsFilter:
    """Passes a reading that is news or that is due, while the day's bytes last."""

    def __init__(self, heartbeat_s: float, bytes_per_day: int) -> None:
        self._heartbeat_s = heartbeat_s
        self._bytes = TokenBucket(bytes_per_day * (1 - BURST_SHARE) / 86400, bytes_per_day * BURST_SHARE)
        self._last: Metrics | None = None
        self._last_s = 0.0

    def passes(self, document: Document, now_s: float) -> bool:
        metrics, is_due = parse(Metrics, document, lenient=True), now_s - self._last_s >= self._heartbeat_s
        is_wanted = self._last is None or is_due or _differs_notably(self._last, metrics)
        if not is_wanted or not self._bytes.take(len(encode(document)) + OVERHEAD_BYTES, now_s):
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
