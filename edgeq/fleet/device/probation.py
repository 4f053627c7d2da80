"""Whether the applications are as well after a switch as they were before it."""

from __future__ import annotations

from collections import deque

from edgeq.fleet.actions import Calls
from edgeq.fleet.device.gates import latency_failure
from edgeq.fleet.orders import Gates, Probation

ERRORS_THAT_DECIDE = 5  # fewer are judged only at the end, when their share is known
LEAST_CALL_SHARE = 0.1  # of the calls that the earlier rate would have made
LEAST_EXPECTED_CALLS = 3.0  # below this, silence is no sign of anything
KEPT_LATENCIES = 1000


class Watch:
    """`baseline` is the applications' use of the release before; `first` is the first reading of this one."""

    def __init__(self, terms: Probation, gates: Gates, baseline: Calls, first: Calls, now_s: float) -> None:
        self.is_over = False
        self._terms, self._gates, self._baseline, self._first = terms, gates, baseline, first
        self._latest, self._read_s, self._ends_s = first, now_s, now_s + terms.seconds
        self._expected_calls = 0.0
        self._latencies_ms: deque[float] = deque(maxlen=KEPT_LATENCIES)

    def objection(self, calls: Calls, now_s: float) -> str | None:
        before = self._baseline
        pace = min(1.0, calls.rate_scale / before.rate_scale)  # a goal may slow the applications meanwhile
        self._expected_calls += (before.rate_hz or 0) * pace * (now_s - self._read_s)
        if calls.latency_ms and calls.answered != self._latest.answered:
            self._latencies_ms.append(calls.latency_ms)
        self._latest, self._read_s, self.is_over = calls, now_s, now_s >= self._ends_s
        if calls.wrong:
            return calls.wrong
        if not self.is_over:
            return self._errors(least=ERRORS_THAT_DECIDE)
        return self._errors(least=1) or self._silence() or self._slowness()

    def _errors(self, least: int) -> str | None:
        errors, before = self._latest.errors - self._first.errors, self._baseline
        total = errors + max(0, self._latest.answered - self._first.answered)
        usual_share = before.errors / max(1, before.errors + before.answered)
        if errors >= least and errors / total > usual_share + self._terms.max_errors:
            return f"{errors:,} of the application's {total:,} calls failed."
        return None

    def _silence(self) -> str | None:
        if self._expected_calls < LEAST_EXPECTED_CALLS:
            return None
        if self._latest.rate_hz is None:
            return "The application stopped calling the model."
        # An application with state stays on the old release until its next reset, so its rate counts too.
        made = self._latest.answered - self._first.answered
        keeps_pace = self._latest.rate_hz * self._terms.seconds >= LEAST_CALL_SHARE * self._expected_calls
        if made < LEAST_CALL_SHARE * self._expected_calls and (made > 0 or not keeps_pace):
            return (
                f"The application made {made:,} calls, where it would have made {self._expected_calls:,.0f}."
            )
        return None

    def _slowness(self) -> str | None:
        if not self._latencies_ms:
            return None
        ranked = sorted(self._latencies_ms)  # importing `statistics` would cost the daemon half a megabyte
        latency_ms = (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2
        return latency_failure(latency_ms, self._gates, self._baseline.latency_ms, "in the application")
