"""Counting an application's calls, telling the daemon, and taking its advice."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from edgeq.client.pacer import NO_LIMIT, Advice, Pacer
from edgeq.client.rates import Count, Rates
from edgeq.store.control import ADVICE_LASTS_S, REPORT_EVERY_S, ask_daemon

FIRST_REPORT_S = 0.3  # soon, so that a goal acts from the start
TIMEOUT_S = 0.5
KEPT_LATENCIES = 1024

RungKey = tuple[str, str | None]  # its name, and its file's hash
Report = dict[str, object]  # fields of the JSON request


@dataclass
class _Tally:
    calls: int = 0
    reused: int = 0
    errors: int = 0
    cpu_s: float = 0.0
    reuse_cpu_s: float = 0.0
    latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_LATENCIES))

    def figures(self) -> Report:
        figures: Report = {"calls": self.calls, "reused": self.reused, "errors": self.errors}
        figures |= {"cpu_ms": round(self.cpu_s * 1000, 4), "reuse_cpu_ms": round(self.reuse_cpu_s * 1000, 4)}
        if taken := sorted(self.latencies_s):
            figures["latency_ms"] = round(taken[len(taken) // 2] * 1000, 4)
            figures["latency_p95_ms"] = round(taken[int(len(taken) * 0.95)] * 1000, 4)
        return figures


class Reporter:
    """The `count` methods are for the application's threads, and never wait for the daemon."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._state_dir: Path | None = None
        self._name = ""
        self._checks: Callable[[], Report] = dict
        self._process = os.getpid()
        self._application = os.urandom(6).hex()
        self._tallies: dict[RungKey, _Tally] = {}
        self._counting, self._sending = threading.Lock(), threading.Lock()
        self._unanswered: Report | None = None
        self._sequence = 0
        self.answered_calls = 0
        self._rates: Rates | None = None  # from the first call on
        self._busy_s = 0.0
        self._due_s = 0.0

    def connect(self, state_dir: Path, name: str, checks: Callable[[], Report]) -> None:
        """What was counted so far is of this stored model too."""
        self._state_dir, self._name, self._checks = state_dir, name, checks

    def count_answer(self, rung: RungKey, latency_s: float | None, cpu_s: float, reuse_cpu_s: float) -> None:
        """An answer that was reused has no latency."""
        with self._counting:
            tally = self._tally(rung)
            self.answered_calls += 1
            self._busy_s = time.monotonic() - self._pacer.waited_s
            tally.calls += 1
            tally.cpu_s += cpu_s
            tally.reuse_cpu_s += reuse_cpu_s
            if latency_s is None:
                tally.reused += 1
            else:
                tally.latencies_s.append(latency_s)

    def count_error(self, rung: RungKey) -> None:
        with self._counting:
            self._tally(rung).errors += 1

    def report_if_due(self) -> None:
        has_news = self._tallies or self._unanswered or self._pacer.advice is not NO_LIMIT
        if has_news and time.monotonic() >= self._due_s:
            self._report(closing=False)

    def report_soon(self) -> None:
        self._due_s = 0.0

    def close(self) -> None:
        if self._rates and os.getpid() == self._process:  # a forked child would count its parent's calls
            self._report(closing=True)
        self._state_dir = None
        self._pacer.follow(NO_LIMIT)

    def _tally(self, rung: RungKey) -> _Tally:
        if not self._rates:  # they are of the calls that follow the first
            now_s, waited_s = time.monotonic(), self._pacer.waited_s
            self._rates = Rates(Count(now_s, 1, waited_s, now_s - waited_s))
            self._due_s = time.monotonic() + FIRST_REPORT_S
        if rung not in self._tallies:
            self._tallies[rung] = _Tally()
        return self._tallies[rung]

    def _report(self, closing: bool) -> None:
        """Counts that no daemon takes are kept for the next one."""
        with self._sending:
            self._due_s = time.monotonic() + REPORT_EVERY_S
            always = self._rate_figures() | {"closing": closing} | self._checks()
            if self._unanswered and not self._send(self._unanswered, always):
                return
            if not self._tallies:
                self._send({}, always)  # only to renew the advice, or to say goodbye
            for rung, sha256 in list(self._tallies):
                with self._counting:
                    tally = self._tallies.pop((rung, sha256))
                self._sequence += 1
                counts = {"rung": rung, "sha256": sha256, "sequence": self._sequence} | tally.figures()
                if not self._send(counts, always):
                    return

    def _send(self, report: Report, always: Report) -> bool:
        details = report | always | {"model": self._name, "application": self._application}
        answer = ask_daemon(self._state_dir, "report", TIMEOUT_S, **details) if self._state_dir else None
        self._unanswered = report if answer is None and "rung" in report else None
        if answer is None:
            return False
        now_s, scale = time.monotonic(), answer.get("rate_scale")
        until_s = now_s + answer.get("valid_s", ADVICE_LASTS_S)
        advice = Advice(scale or 1.0, answer.get("max_rate_hz"), until_s, answer.get("for_goal", False))
        self._pacer.follow(advice if scale else NO_LIMIT)
        self._due_s = now_s + answer.get("report_every_s", REPORT_EVERY_S)
        return True

    def _rate_figures(self) -> Report:
        if not (rates := self._rates):
            return {}
        with self._counting:
            now = Count(time.monotonic(), self.answered_calls, self._pacer.waited_s, self._busy_s)
        rates.update(now, self._pacer.advice is not NO_LIMIT)
        return {"rate_hz": float(f"{rates.rate_hz:.4g}"), "wanted_hz": float(f"{rates.wanted_hz:.4g}")}
