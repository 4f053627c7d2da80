"""Who changed what, and each device's outcome. A change is written here before it is sent."""

from __future__ import annotations

import getpass
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.actions import Document

VERSION = 1

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS counter (only INTEGER PRIMARY KEY, value INTEGER NOT NULL);
INSERT OR IGNORE INTO counter VALUES (1, 0);
CREATE TABLE IF NOT EXISTS changes (
    id TEXT PRIMARY KEY, fleet TEXT, time INTEGER, who TEXT, key TEXT, kind TEXT, summary TEXT,
    status TEXT, plan TEXT);
CREATE TABLE IF NOT EXISTS outcomes (
    change TEXT, device TEXT, outcome TEXT, PRIMARY KEY (change, device)) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""


@dataclass
class Change:
    id: str
    time: int
    who: str
    key: str
    kind: str  # "command" or "rollout"
    summary: str
    status: str  # "running", "halting", "halted" or "done"
    plan: Document

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("running", "halting")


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

    def next_counter(self) -> int:
        """Always rises. It follows the clock, so that a second operator or a lost journal is not behind."""
        with self._database:
            self._database.execute("UPDATE counter SET value = max(value + 1, ?)", (time.time_ns() // 10**6,))
            return int(self._database.execute("SELECT value FROM counter").fetchone()[0])

    def save(self, change: Change, outcomes: Mapping[str, Document]) -> None:
        """The change and these of its outcomes, in one transaction."""
        fixed = (change.id, self._fleet, change.time, change.who, change.key, change.kind, change.summary)
        with self._database:
            self._database.execute(
                "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET status = excluded.status, plan = excluded.plan",
                (*fixed, change.status, json.dumps(change.plan)),
            )
            self._write_outcomes(change, outcomes)

    def save_outcomes(self, change: Change, outcomes: Mapping[str, Document]) -> None:
        with self._database:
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

    def _write_outcomes(self, change: Change, outcomes: Mapping[str, Document]) -> None:
        rows = ((change.id, device, json.dumps(outcome)) for device, outcome in outcomes.items())
        self._database.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", rows)


@contextmanager
def open_journal(path: Path, fleet: str) -> Iterator[Journal]:
    os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
    database = sqlite3.connect(path, timeout=30)
    try:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise InputError(f"{path}: was written by a newer edgeq. Upgrade edgeq.")
        if version == 0:
            database.executescript(_TABLES)
        yield Journal(database, fleet)
    except sqlite3.Error as error:
        raise EdgeqError(f"{path}: {error}. Check the free space, or restore it from a backup.") from error
    finally:
        database.close()
