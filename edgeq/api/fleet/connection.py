"""Connecting to a fleet, and the result of a change to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path

from edgeq.documents import Section, read_document
from edgeq.errors import InputError
from edgeq.fleet.operator.changes import NO_ANSWER, SENT, Change, Outcome, Plan, RolloutPlan, tally
from edgeq.fleet.operator.home import Home, default_home
from edgeq.fleet.operator.publishing import KINDS, FleetOperator
from edgeq.fleet.operator.rollout_plan import wave_sizes
from edgeq.fleet.operator.session import BrokerSession
from edgeq.fleet.settings import FleetSettings, read_fleet_settings
from edgeq.fleet.wire import Document
from edgeq.progress import Progress

OnNote = Callable[[str], None]
OnStep = Callable[[Progress], None]


def ignore(update: object) -> None:
    pass


@dataclass(frozen=True)
class Connection:
    """Which fleet, and how to log in. What is left out comes from the configuration saved in `home`."""

    home: Path = field(default_factory=default_home)
    broker: str | None = None
    fleet: str | None = None
    config: Path | None = None

    def saved(self) -> FleetSettings | None:
        file = Home(self.home).config_file
        return read_settings(file) if file.exists() else None

    def settings(self) -> FleetSettings:
        settings = read_fleet_settings(Section(None, "--broker"), self.broker)
        if self.config:
            settings = read_settings(self.config, self.broker)
        elif own := self.saved():
            # The saved password goes to no broker but its own.
            settings = own if settings is None or set(settings.brokers) <= set(own.brokers) else settings
        if settings is None:
            raise InputError("No broker is known. Pass --broker mqtt://HOST:PORT, or run 'edgeq fleet init'.")
        return replace(settings, name=self.fleet or settings.name)


@dataclass(frozen=True)
class Result:
    change: Change[Plan]
    outcomes: dict[str, Outcome]  # by device

    @property
    def rollout(self) -> RolloutPlan | None:
        return self.change.plan if isinstance(self.change.plan, RolloutPlan) else None

    @property
    def ok(self) -> bool:
        if self.rollout:
            return self.change.status in ("done", "paused", "dry run")
        return all(outcome.status in ("done", "forgotten") for outcome in self.outcomes.values())

    def to_json(self) -> Document:
        change, outcomes = self.change, self.outcomes
        document: Document = {
            "id": change.id,
            "time": datetime.fromtimestamp(change.time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "who": change.who,
            "key": change.key,
            "what": change.summary,
            "status": change.status,
            "reason": self.rollout and self.rollout.reason,
            "counts": tally(outcomes),
            "unanswered": [name for name, outcome in outcomes.items() if outcome.status in (NO_ANSWER, SENT)],
            "devices": {name: outcome.to_json() for name, outcome in outcomes.items()},
        }
        if plan := self.rollout:
            document |= {"label": plan.release.label, "bytes": plan.size_bytes, "waves": wave_sizes(plan)}
        return document


def read_settings(config: Path, broker: str | None = None) -> FleetSettings | None:
    document = read_document(config)
    document.require_version(1)
    return read_fleet_settings(document.section("fleet"), broker)


@contextmanager
def connect(connection: Connection, *, progress: OnStep = ignore) -> Iterator[FleetOperator]:
    home = Home(connection.home)
    signer, settings = home.read_signer(), connection.settings()
    with home.journal(settings.name) as journal, BrokerSession(settings, KINDS) as session:
        yield FleetOperator(home, signer, journal, session, progress)
