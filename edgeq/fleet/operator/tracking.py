"""Follow one change across its devices: keep their outcomes, and ask again those that fall silent."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Generic

from edgeq.fleet.operator.changes import AnyPlan, Change, Outcome
from edgeq.fleet.operator.publishing import FleetOperator
from edgeq.progress import Progress

TICK_S = 0.25
FIRST_GAP_S = 1.0
LONGEST_GAP_S = 15.0
ANSWERS_PER_SECOND = 500  # a large fleet is given longer, so that asking again does not add to the queue


class Tracker(Generic[AnyPlan]):
    """A command or a rollout supplies `ask`, and `read_state`, which notes what a device's state says."""

    def __init__(self, operator: FleetOperator, change: Change[AnyPlan]) -> None:
        self.operator, self.journal, self.device = operator, operator.journal, operator.device
        self.change, self.plan, self.outcomes = change, change.plan, operator.journal.outcomes(change)
        self.last_news_s = time.monotonic()
        self._unsaved: dict[str, Outcome] = {}
        self._heard: set[str] = set()
        operator.session.handlers["state"] = lambda name, state: self.read_state(name)
        for name in self.outcomes:
            self.read_state(name)

    def ask(self, devices: Sequence[str]) -> None:
        raise NotImplementedError

    def read_state(self, name: str) -> None:
        raise NotImplementedError

    def status(self, name: str) -> str | None:
        return self.outcomes[name].status if name in self.outcomes else None

    def having(self, *statuses: str) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.status in statuses]

    def note(self, name: str, outcome: Outcome) -> None:
        self._heard.add(name)
        self.last_news_s = time.monotonic()
        if outcome != self.outcomes.get(name):
            self.outcomes[name] = self._unsaved[name] = outcome

    def save(self) -> None:
        self.journal.save(self.change, self._unsaved)
        self._unsaved.clear()

    def ask_until_done(
        self,
        stage: str,
        devices: Sequence[str],
        is_pending: Callable[[str], bool],
        give_up: Callable[[], bool],
    ) -> None:
        """Ask the pending devices, and go on asking those that are silent, until none is pending."""
        session, pending = self.operator.session, list(filter(is_pending, devices))
        connection, gap_s, next_round_s = -1, FIRST_GAP_S, 0.0
        while pending and not give_up():
            if connection != session.connections or time.monotonic() >= next_round_s:
                if connection != session.connections:  # the broker may have lost what it held
                    connection, gap_s, silent = session.connections, FIRST_GAP_S, pending
                else:
                    silent = list(filter(self._is_silent, pending))
                self._heard.clear()
                self.ask(silent)
                next_round_s = time.monotonic() + gap_s + len(pending) / ANSWERS_PER_SECOND
                gap_s = min(LONGEST_GAP_S, 1.5 * gap_s)
            session.wait(TICK_S, lambda: not any(map(is_pending, pending[-50:])))  # noqa: B023
            pending = list(filter(is_pending, pending))
            if self._unsaved:  # and not the change, which another process may have halted
                self.journal.save_outcomes(self.change, self._unsaved)
                self._unsaved.clear()
            self.operator.show(Progress(stage, len(devices) - len(pending), len(devices)))

    def _is_silent(self, name: str) -> bool:
        """One that has a release in hand is at work, and asking again would only spend its link."""
        is_at_work = self.change.status == "running" and self.change.id in self.device(name).state.releases
        return name not in self._heard and self.device(name).online and not is_at_work
