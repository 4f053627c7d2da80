"""What applications report of their real calls."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from edgeq.card import Card
from edgeq.errors import InputError
from edgeq.store.checks import LIMITS, WrongRung

LATENCY_LASTS_S = 120.0
RATE_LASTS_S, RATE_LASTS_CALLS = 6.0, 3  # an application is gone after the longer of these with no report
UNLIMITED_AFTER_S = 4.0  # a rate that is reported this long after the last limit is the application's own
SMOOTHING = 0.3  # the weight of the newest report
MAX_APPLICATIONS, MAX_RUNGS = 256, 16  # that are remembered for a model


@dataclass(frozen=True)
class UsageReport:
    """One `report` request. The counts are of what happened since the application's last one."""

    application: str
    rung: str
    sha256: str | None = None
    sequence: int | None = None  # a report that is sent again keeps its number, and is counted once
    calls: int = 0  # answered, whether run or reused
    reused: int = 0
    errors: int = 0
    cpu_ms: float | None = None  # of the calls that ran
    reuse_cpu_ms: float = 0.0  # of comparing inputs
    latency_ms: float | None = None
    latency_p95_ms: float | None = None
    rate_hz: float | None = None
    wanted_hz: float | None = None  # its rate if nothing held it back
    closing: bool = False
    wrong: tuple[WrongRung, ...] = ()  # all that its checks on real inputs have found
    check_limit: str | None = None  # why those checks fall short

    @classmethod
    def from_json(cls, request: dict[str, Any]) -> UsageReport:
        numbers: dict[str, Any] = {}
        for kind, keys in (
            (int, ("sequence", "calls", "reused", "errors")),
            (int | float, ("cpu_ms", "reuse_cpu_ms", "latency_ms", "latency_p95_ms", "rate_hz", "wanted_hz")),
        ):
            for key in keys:
                if (value := request.get(key)) is None:
                    continue
                if not isinstance(value, kind) or not 0 <= value < 1e12:
                    raise InputError(f"A report's '{key}' must be a number, and not below zero.")
                numbers[key] = value
        if numbers.get("reused", 0) > numbers.get("calls", 0):
            raise InputError("A report's 'calls' includes its 'reused', so it cannot be less.")
        sha256 = request.get("sha256") and str(request["sha256"])
        closing = request.get("closing") is True
        wrong = tuple(map(WrongRung.from_json, request.get("wrong") or ()))
        limit = request.get("check_limit") if request.get("check_limit") in list(LIMITS) else None
        application, rung = str(request.get("application")), str(request.get("rung"))
        return cls(application, rung, sha256, closing=closing, wrong=wrong, check_limit=limit, **numbers)


@dataclass(frozen=True)
class Health:
    """How one rung has done in all applications, since the daemon started."""

    rung: str
    sha256: str | None  # of the rung's file; None where the application does not say
    calls: int = 0  # that were answered
    errors: int = 0  # calls that raised
    latency_ms: float | None = None  # the latest median; None if every call has failed since
    latency_p95_ms: float | None = None
    last_call_s: float = 0.0  # by time.monotonic, of a call that was answered or that raised


@dataclass
class _Application:
    rate_hz: float = 0.0
    wanted_hz: float = 0.0  # its rate when nothing limits it
    gone_at_s: float = 0.0
    limited_until_s: float = float("-inf")  # infinite until it is told that the limit is gone
    sequence: int | None = None
    check_limit: str | None = None


@dataclass
class _ModelUsage:
    applications: dict[str, _Application] = field(default_factory=dict)
    rungs: dict[tuple[str, str | None], Health] = field(default_factory=dict)  # the last one ran last
    errors: int = 0
    slowdown: float | None = None

    def present(self) -> list[_Application]:
        now_s = time.monotonic()
        return [each for each in list(self.applications.values()) if now_s < each.gone_at_s]


class Usage:
    def __init__(self) -> None:
        self._models: dict[str, _ModelUsage] = {}

    def record(self, name: str, card: Card | None, report: UsageReport) -> bool:
        """Whether the report's counts are new. `card` is None for a rung that is not on the live ladder."""
        model, now_s = self._models.setdefault(name, _ModelUsage()), time.monotonic()
        application = model.applications.pop(report.application, None) or _Application()
        model.applications[report.application] = application
        _drop_oldest(model.applications, MAX_APPLICATIONS)
        application.check_limit = report.check_limit
        if report.rate_hz is not None:
            application.rate_hz = report.rate_hz
            # For one that does not say. That fails across a restart, when only its slowed rate is seen.
            was_limited = now_s - application.limited_until_s < UNLIMITED_AFTER_S
            guessed_hz = max(report.rate_hz, application.wanted_hz if was_limited else 0)
            application.wanted_hz = guessed_hz if report.wanted_hz is None else report.wanted_hz
        between_calls_s = 1 / application.rate_hz if application.rate_hz else 0
        lasts_s = min(LATENCY_LASTS_S, max(RATE_LASTS_S, RATE_LASTS_CALLS * between_calls_s))
        application.gone_at_s = now_s + (0 if report.closing else lasts_s)
        if report.sequence is not None and report.sequence == application.sequence:
            return False
        application.sequence = report.sequence or application.sequence
        if report.calls or report.errors or report.latency_ms:
            self._record_calls(name, model, card, report)
        return True

    def _record_calls(self, name: str, model: _ModelUsage, card: Card | None, report: UsageReport) -> None:
        if report.latency_ms and card and card.latency_ms:
            # Medians, since a tail of the card's own would hide a slowdown or invent one.
            slowdown = report.latency_ms / card.latency_ms
            before = model.slowdown if model.slowdown and self._recent(name) else slowdown
            model.slowdown = before + SMOOTHING * (slowdown - before)
        key = (report.rung, report.sha256)
        health = model.rungs.pop(key, None) or Health(*key)
        if report.latency_ms or not report.calls:  # answers that were all reused say nothing of latency
            health = replace(health, latency_ms=report.latency_ms, latency_p95_ms=report.latency_p95_ms)
        model.rungs[key] = replace(
            health,
            calls=health.calls + report.calls,
            errors=health.errors + report.errors,
            last_call_s=time.monotonic(),
        )
        model.errors += report.errors
        _drop_oldest(model.rungs, MAX_RUNGS)

    def limit(self, name: str, application: str, rate_scale: float | None) -> float | None:
        """The calls a second that this share leaves one application. It is taken to obey."""
        known = self._model(name).applications.get(application)
        if known is None:
            return None
        if rate_scale is None or not known.wanted_hz:
            known.limited_until_s = min(known.limited_until_s, time.monotonic())
            return None
        known.limited_until_s = float("inf")
        return float(f"{rate_scale * known.wanted_hz:.4g}")

    def health(self, name: str, sha256: str | None = None) -> Health | None:
        """Of the rung that was called last, among those of this file if one is given."""
        rungs = reversed(self._model(name).rungs.values())
        return next((each for each in rungs if sha256 in (None, each.sha256)), None)

    def healths(self, name: str, files: Collection[str]) -> list[Health]:
        """Of the rungs with these hashes, and of applications that name none. The last one ran last."""
        return [each for each in list(self._model(name).rungs.values()) if each.sha256 in (None, *files)]

    def wanted_hz(self, name: str) -> float:
        return sum(each.wanted_hz for each in self._model(name).present())

    def rate_hz(self, name: str) -> float | None:
        present = self._model(name).present()
        return float(f"{sum(each.rate_hz for each in present):.4g}") if present else None

    def check_limit(self, name: str) -> str | None:
        return next((each.check_limit for each in self._model(name).present() if each.check_limit), None)

    def slowdown(self, name: str) -> float:
        return (self._model(name).slowdown or 1.0) if self._recent(name) else 1.0

    def figures(self, name: str) -> dict[str, float | None]:
        model, health = self._model(name), self._recent(name)
        return {
            "latency_ms": health.latency_ms if health else None,
            "latency_p95_ms": health.latency_p95_ms if health else None,
            "rate_hz": self.rate_hz(name),
            "applications": len(model.present()),
            "errors": model.errors if model.rungs else None,
        }

    def keep_only(self, names: list[str]) -> None:
        self._models = {name: model for name, model in self._models.items() if name in names}

    def _model(self, name: str) -> _ModelUsage:
        return self._models.get(name) or _ModelUsage()

    def _recent(self, name: str) -> Health | None:
        health = self.health(name)
        return health if health and time.monotonic() - health.last_call_s < LATENCY_LASTS_S else None


def _drop_oldest(entries: dict[Any, Any], most: int) -> None:
    while len(entries) > most:
        del entries[next(iter(entries))]
