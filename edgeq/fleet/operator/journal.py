"""Who changed what, each device's outcome, and what each should run. A change is written, then sent."""

from __future__ import annotations

import getpass
import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.actions import Document
from edgeq.fleet.orders import DesiredRelease

VERSION = 2
KEPT_CHANGES = 100  # that are finished. What devices should run does not depend on them

_TABLES = (
    "counter (only INTEGER PRIMARY KEY, value INTEGER NOT NULL)",
    "changes (id TEXT PRIMARY KEY, fleet TEXT, time INTEGER, who TEXT, key TEXT, kind TEXT, summary TEXT, "
    "status TEXT, plan TEXT)",
    "outcomes (change TEXT, device TEXT, outcome TEXT, PRIMARY KEY (change, device)) WITHOUT ROWID",
    # Since version 2.
    "intents (fleet TEXT, device TEXT, revision INTEGER, intent TEXT, PRIMARY KEY (fleet, device))",
    "releases (id TEXT PRIMARY KEY, fleet TEXT, release TEXT)",
    "standing (fleet TEXT PRIMARY KEY, orders TEXT)",
)


@dataclass
class Change:
    id: str
    time: int
    who: str
    key: str
    kind: str  # "command" or "rollout"
    summary: str
    status: str  # "running", "paused", "halting", "halted" or "done"
    plan: Document

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("running", "paused", "halting")


def new_change(kind: str, summary: str, key: str, plan: Document) -> Change:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    who = f"{user}@{os.uname().nodename}"
    return Change(os.urandom(6).hex(), round(time.time()), who, key, kind, summary, "running", plan)


class Journal:
    def __init__(self, database: sqlite3.Connection, fleet: str) -> None:
        self._database, self._fleet = database, fleet
        self._releases: dict[str, DesiredRelease] = {}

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

    def save(self, change: Change, outcomes: Mapping[str, Document]) -> None:
        """The change and these of its outcomes, in one transaction."""
        fixed = (change.id, self._fleet, change.time, change.who, change.key, change.kind, change.summary)
        with self.transaction():
            self._database.execute(
                "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET status = excluded.status, plan = excluded.plan",
                (*fixed, change.status, json.dumps(change.plan)),
            )
            self._write_outcomes(change, outcomes)

    def save_outcomes(self, change: Change, outcomes: Mapping[str, Document]) -> None:
        with self.transaction():
            self._write_outcomes(change, outcomes)

    def changes(self, kind: str | None = None) -> list[Change]:
        """Oldest first."""
        rows = self._database.execute(
            "SELECT id, time, who, key, kind, summary, status, plan FROM changes "
            "WHERE fleet = ? AND kind = coalesce(?, kind) ORDER BY rowid",
            (self._fleet, kind),
        )
        return [Change(a, b, c, d, e, f, status, json.loads(plan)) for a, b, c, d, e, f, status, plan in rows]

    def outcomes(self, change: Change) -> dict[str, Document]:
        rows = self._database.execute("SELECT device, outcome FROM outcomes WHERE change = ?", (change.id,))
        return {device: json.loads(outcome) for device, outcome in rows}

    def intent(self, device: str) -> Document | None:
        query = "SELECT intent FROM intents WHERE fleet = ? AND device = ?"
        row = self._database.execute(query, (self._fleet, device)).fetchone()
        return json.loads(row[0]) if row else None

    def revisions(self) -> dict[str, int]:
        """Of each device that has an intent."""
        return dict(
            self._database.execute("SELECT device, revision FROM intents WHERE fleet = ?", (self._fleet,))
        )

    def save_intent(self, device: str, intent: Document) -> None:
        row = (self._fleet, device, intent["revision"], json.dumps(intent))
        self._database.execute("INSERT OR REPLACE INTO intents VALUES (?, ?, ?, ?)", row)

    def forget(self, device: str) -> None:
        """Drop its intent, and take it out of every change that could still be resumed."""
        with self.transaction():
            self._database.execute(
                "DELETE FROM intents WHERE fleet = ? AND device = ?", (self._fleet, device)
            )
            for change in self.changes():
                if change.is_unfinished and device in self.outcomes(change):
                    self._write_outcomes(change, {device: {"status": "forgotten"}})

    def release(self, identity: str) -> DesiredRelease:
        if identity not in self._releases:
            row = self._database.execute("SELECT release FROM releases WHERE id = ?", (identity,)).fetchone()
            self._releases[identity] = DesiredRelease.from_json(json.loads(row[0]))
        return self._releases[identity]

    def save_release(self, release: DesiredRelease) -> None:
        row = (release.id, self._fleet, json.dumps(release.to_json()))
        self._database.execute("INSERT OR REPLACE INTO releases VALUES (?, ?, ?)", row)

    def standing_orders(self) -> list[Document]:
        row = self._database.execute("SELECT orders FROM standing WHERE fleet = ?", (self._fleet,)).fetchone()
        return list(json.loads(row[0])) if row else []

    def save_standing_orders(self, orders: list[Document]) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO standing VALUES (?, ?)", (self._fleet, json.dumps(orders))
        )

    def keep_releases(self, wanted: Collection[str]) -> None:
        with self.transaction():
            rows = self._database.execute(
                "SELECT id FROM releases WHERE fleet = ?", (self._fleet,)
            ).fetchall()
            self._database.executemany(
                "DELETE FROM releases WHERE id = ?", (row for row in rows if row[0] not in wanted)
            )

    def prune(self) -> None:
        with self.transaction():
            finished = [(change.id,) for change in self.changes() if not change.is_unfinished]
            self._database.executemany("DELETE FROM outcomes WHERE change = ?", finished[:-KEPT_CHANGES])
            self._database.executemany("DELETE FROM changes WHERE id = ?", finished[:-KEPT_CHANGES])

    def _write_outcomes(self, change: Change, outcomes: Mapping[str, Document]) -> None:
        rows = ((change.id, device, json.dumps(outcome)) for device, outcome in outcomes.items())
        self._database.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", rows)


@contextmanager
def open_journal(path: Path, fleet: str, upgrade: Callable[[Journal], None]) -> Iterator[Journal]:
    """`upgrade` fills in, for one fleet, what a journal of version 1 lacks."""
    os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
    database = sqlite3.connect(path, timeout=30, isolation_level=None)
    try:
        if _version(database) > VERSION:
            raise InputError(f"{path}: was written by a newer edgeq. Upgrade edgeq.")
        journal = Journal(database, fleet)
        if _version(database) < VERSION:
            with journal.transaction():
                _bring_up_to_date(database, upgrade)
        yield journal
    except sqlite3.Error as error:
        raise EdgeqError(f"{path}: {error}. Check the free space, or restore it from a backup.") from error
    finally:
        database.close()


def read_revisions(path: Path, fleet: str) -> dict[str, int] | None:
    """For a view, which changes nothing. None where no journal can tell."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, timeout=30, uri=True)) as database:
        if _version(database) == VERSION:
            return Journal(database, fleet).revisions()
    return None


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _bring_up_to_date(database: sqlite3.Connection, upgrade: Callable[[Journal], None]) -> None:
    if _version(database) == VERSION:  # another process was first
        return
    for table in _TABLES:
        database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    database.execute("INSERT OR IGNORE INTO counter VALUES (1, 0)")
    for (fleet,) in database.execute("SELECT DISTINCT fleet FROM changes").fetchall():
        upgrade(Journal(database, fleet))
    database.execute(f"PRAGMA user_version = {VERSION}")
