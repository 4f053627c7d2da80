"""Who changed what, each device's outcome, and the table of targets. A change is written, then sent."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.operator.changes import Change, CommandPlan, Outcome, RolloutPlan
from edgeq.fleet.operator.targets import Member, Table, Target
from edgeq.fleet.parsing import parse
from edgeq.fleet.wire import Rejected, as_json

VERSION = 3
KEPT_CHANGES = 100  # that are finished. What devices should run does not depend on them

_PLANS = {"command": CommandPlan, "rollout": RolloutPlan}
_TABLES = (
    "counter (only INTEGER PRIMARY KEY, value INTEGER NOT NULL)",
    "changes (id TEXT PRIMARY KEY, fleet TEXT, time INTEGER, who TEXT, key TEXT, kind TEXT, summary TEXT, "
    "status TEXT, plan TEXT)",
    "outcomes (change TEXT, device TEXT, outcome TEXT, PRIMARY KEY (change, device)) WITHOUT ROWID",
    "targets (fleet TEXT PRIMARY KEY, targets TEXT, members TEXT)",
)
_DAMAGE = (sqlite3.Error, Rejected, json.JSONDecodeError)
_dumps = json.JSONEncoder(default=as_json).encode


class Journal:
    def __init__(self, database: sqlite3.Connection, fleet: str) -> None:
        self._database, self._fleet = database, fleet
        self._last_read: tuple[list[Any], Table] = ([], Table([], {}))

    def query(self, statement: str, *values: object) -> list[Any]:
        """The statement's first parameter is the fleet."""
        return self._database.execute(statement, (self._fleet, *values)).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and no other process writes meanwhile. It may be nested."""
        if self._database.in_transaction:
            yield
            return
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def next_counter(self) -> int:
        """Always rises. It follows the clock, so that a second operator or a lost journal is not behind."""
        with self.transaction():
            self._database.execute("UPDATE counter SET value = max(value + 1, ?)", (time.time_ns() // 10**6,))
            return int(self._database.execute("SELECT value FROM counter").fetchone()[0])

    def save(self, change: Change[Any], outcomes: Mapping[str, Outcome]) -> None:
        kind = "rollout" if isinstance(change.plan, RolloutPlan) else "command"
        fixed = (change.id, change.time, change.who, change.key, kind, change.summary)
        with self.transaction():
            self.query(
                "INSERT INTO changes VALUES (?2, ?1, ?3, ?4, ?5, ?6, ?7, ?8, ?9) "
                "ON CONFLICT (id) DO UPDATE SET status = excluded.status, plan = excluded.plan",
                *(*fixed, change.status, _dumps(change.plan)),
            )
            self.save_outcomes(change, outcomes)

    def save_outcomes(self, change: Change[Any], outcomes: Mapping[str, Outcome]) -> None:
        rows = ((change.id, device, _dumps(outcome)) for device, outcome in outcomes.items())
        with self.transaction():
            self._database.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", rows)

    def changes(self, identity: str | None = None) -> list[Change[Any]]:
        """All of them, oldest first, or the one with this id."""
        columns = "summary, key, kind, plan, status, id, time, who"
        rows = self.query(
            f"SELECT {columns} FROM changes WHERE fleet = ? AND id = coalesce(?, id) ORDER BY rowid", identity
        )
        return [
            Change(summary, key, parse(_PLANS[kind], json.loads(plan)), *rest)
            for summary, key, kind, plan, *rest in rows
        ]

    def unfinished_rollouts(self) -> list[Change[RolloutPlan]]:
        return [each for each in self.changes() if each.is_unfinished and isinstance(each.plan, RolloutPlan)]

    def outcomes(self, change: Change[Any]) -> dict[str, Outcome]:
        rows = self._database.execute("SELECT device, outcome FROM outcomes WHERE change = ?", (change.id,))
        return {device: parse(Outcome, json.loads(outcome)) for device, outcome in rows}

    def table(self) -> Table:
        if (rows := self.query("SELECT targets, members FROM targets WHERE fleet = ?")) != self._last_read[0]:
            targets, members = map(json.loads, rows[0])
            self._last_read = rows, Table(parse(list[Target], targets), parse(dict[str, Member], members))
        return self._last_read[1]

    def revise(self, before: Table, targets: Sequence[Target], news: Mapping[str, Member] = {}) -> int:
        """Replace the table that this transaction read. Returns the new revision."""
        after = before.revised(targets, news, revision := self.next_counter())
        row = (_dumps(after.targets), _dumps(after.members))
        self.query("INSERT OR REPLACE INTO targets VALUES (?, ?, ?)", *row)
        self._last_read = [row], after
        return revision

    def enrol(self, members: Mapping[str, Member]) -> list[str]:
        """Take note of these devices' tags. Returns those whose desired state has changed by that."""
        with self.transaction():
            if members.items() <= (table := self.table()).members.items():
                return []
            revision = self.revise(table, table.targets, members)
            return [name for name, latest in self.table().revisions().items() if latest == revision]

    def forget(self, device: str) -> None:
        """Take it out of the table, and out of every change that could still be resumed."""
        with self.transaction():
            table = self.table()
            others = {name: member for name, member in table.members.items() if name != device}
            targets = [
                replace(each, to=each.to - {device}, but=each.but - {device}) for each in table.targets
            ]
            self.revise(Table(targets, others), targets)
            for change in self.changes():
                if change.is_unfinished and device in self.outcomes(change):
                    self.save_outcomes(change, {device: Outcome("forgotten")})

    def prune(self) -> set[Target]:
        """Drop old changes, and the targets that no longer count. Returns those that do."""
        with self.transaction():
            changes, table = self.changes(), self.table()
            finished = [(change.id,) for change in changes if not change.is_unfinished]
            self._database.executemany("DELETE FROM outcomes WHERE change = ?", finished[:-KEPT_CHANGES])
            self._database.executemany("DELETE FROM changes WHERE id = ?", finished[:-KEPT_CHANGES])
            # An unfinished change may yet be taken back, and what it has overruled then counts again.
            unfinished = {change.id for change in changes if change.is_unfinished}
            settled = Table([each for each in table.targets if each.id not in unfinished], table.members)
            kept = table.in_use() | settled.in_use() | set(table.targets).difference(settled.targets)
            releases = {target.id for target in kept if target.release}
            targets = [target for target in table.targets if target in kept or target.withdrawn in releases]
            if targets != table.targets:
                self.revise(table, targets)
        return kept


@contextmanager
def open_journal(path: Path, fleet: str, upgrade: Callable[[Journal, int], None]) -> Iterator[Journal]:
    """`upgrade` fills one fleet's table from a journal of the given version."""
    os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
    try:
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database:
            if _version(database) > VERSION:
                raise InputError(f"{path}: was written by a newer edgeq. Upgrade edgeq.")
            journal = Journal(database, fleet)
            if _version(database) < VERSION:
                with journal.transaction():
                    _bring_up_to_date(database, upgrade)
            yield journal
    except _DAMAGE as error:
        raise EdgeqError(f"{path}: {error}. Check the free space, or restore it from a backup.") from error


def read_revisions(path: Path, fleet: str) -> dict[str, int]:
    """For a view, which changes nothing. Empty where no journal can tell."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(*_DAMAGE), closing(sqlite3.connect(uri, timeout=30, uri=True)) as database:
        if _version(database) == VERSION:
            return Journal(database, fleet).table().revisions()
    return {}


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _bring_up_to_date(database: sqlite3.Connection, upgrade: Callable[[Journal, int], None]) -> None:
    if (version := _version(database)) == VERSION:  # another process was first
        return
    for table in _TABLES:
        database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    database.execute("INSERT OR IGNORE INTO counter VALUES (1, 0)")
    fleets = "SELECT fleet FROM changes" + (" UNION SELECT fleet FROM releases" if version == 2 else "")
    for (fleet,) in set(database.execute(fleets)):
        upgrade(Journal(database, fleet), version)
    for table in ("intents", "releases", "standing"):
        database.execute(f"DROP TABLE IF EXISTS {table}")
    database.execute(f"PRAGMA user_version = {VERSION}")
