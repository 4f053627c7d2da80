"""The daemon's side of the rate: takes the applications' reports, runs the goals' loops, and advises."""

from __future__ import annotations

import time
from collections.abc import Mapping

from edgeq.agent.deciding.live_model import LiveModel
from edgeq.agent.deciding.savings import SavingsCounter, totals_of
from edgeq.agent.deciding.usage import Usage, UsageReport
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.policy.decide import Decision
from edgeq.policy.goals import Allowance, Goal, Governor
from edgeq.policy.ladder import source_card
from edgeq.policy.sharing import Demand
from edgeq.store.control import ADVICE_LASTS_S, REPORT_EVERY_S
from edgeq.store.store import Store

FASTEST_REPORTS_S = 0.25
REPORTS_PER_POLL = 4  # under a goal, since advice that comes late makes a loop swing
REPEAT_UNMET_AFTER_S = 3600.0


class Pacing:
    def __init__(self, store: Store, monitor: Monitor, report: Report) -> None:
        self.usage = Usage()
        self.savings = SavingsCounter(store)
        self.allowance = Allowance()
        self._monitor, self._report = monitor, report
        self._governor = Governor()
        self._unmet_at: dict[str, float] = {}

    def update(self, live_models: Mapping[str, LiveModel]) -> None:
        monitor, demands = self._monitor, {}
        for name, live in live_models.items():
            if live.active and (wanted_hz := self.usage.wanted_hz(name)):
                demands[name] = Demand(live.active, wanted_hz, monitor.config.model(name).min_rate_hz)
        local = time.localtime()
        clock_s = local.tm_hour * 3600 + local.tm_min * 60 + local.tm_sec
        self.allowance = self._governor.update(
            monitor.snapshot, monitor.profile, demands, time.monotonic(), clock_s
        )
        for goal in self.allowance.goals:
            self._report_if_unmet(goal)

    def keep_only(self, names: list[str]) -> None:
        self.usage.keep_only(names)
        self.savings.keep_only(names)

    def answer(
        self, name: str, live: LiveModel, decision: Decision | None, report: UsageReport
    ) -> dict[str, object]:
        card = live.release.card(report.rung)
        if card and report.sha256 not in (None, live.release.variants[card.variant].sha256):
            card = None  # the application is still on an earlier release
        if self.usage.record(name, card, report):
            source = source_card(live.release.cards)
            self.savings.add(name, totals_of(report, card or source, source))
        rate_scale, profile = decision.rate_scale if decision else None, self._monitor.profile
        is_urgent = profile.has_goal or rate_scale or "thermal" in self._monitor.conditions.pressures
        every_s = max(FASTEST_REPORTS_S, profile.poll_s / REPORTS_PER_POLL) if is_urgent else REPORT_EVERY_S
        return {
            "rate_scale": rate_scale,
            "max_rate_hz": self.usage.limit(name, report.application, rate_scale),
            "for_goal": profile.has_goal and name in self.allowance.rate_scales,
            "valid_s": ADVICE_LASTS_S,
            "report_every_s": min(REPORT_EVERY_S, every_s),
        }

    def _report_if_unmet(self, goal: Goal) -> None:
        if not goal.unmet:
            return
        last_s, self._unmet_at[goal.text] = self._unmet_at.get(goal.text), time.monotonic()
        if last_s is None or time.monotonic() - last_s > REPEAT_UNMET_AFTER_S:
            self._report(event("goal", None, f"Cannot {goal.text}. {goal.unmet}", goal=goal.key))
