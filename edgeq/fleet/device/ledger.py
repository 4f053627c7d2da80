"""What a device has been told and has done. It is written before anything is acted on."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeq.errors import EdgeqError, InputError
from edgeq.files import TEMPORARY_PREFIX, write_atomically
from edgeq.fleet.actions import Calls
from edgeq.fleet.orders import RUNNING, Desired
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import ReleaseState
from edgeq.fleet.wire import Document, Rejected, as_json, given_fields
from edgeq.store.disk import write_using_reserve

VERSION = 1
FOLDER, FILE = "fleet", "ledger.json"  # in the state folder
MAX_OLD_RECORDS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommandRecord:
    command: str
    arguments: tuple[str, ...]
    status: str = "accepted"
    message: str | None = None
    output: Document | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("done", "failed")

    to_json = given_fields


@dataclass
class ReleaseRecord(ReleaseState):
    sha256: str | None = None
    stored: str | None = None  # the store's id of it, once it has passed the gates
    replaces: str | None = None  # the store's id of what was live before it
    previous: str | None = None  # the first edgeq kept that model's hash instead
    attempts: int = 0  # in a row that finished nothing
    built: int = 0  # variants, at the last attempt
    baseline: Calls | None = None  # the applications' use of the release before, during probation
    is_proven: bool = False  # it has come through its probation
    was_left: bool = False  # it ran here, and was given up for an earlier model


@dataclass
class Entries:
    epoch: str = ""  # changes when the counters are lost, which voids every command signed before
    keys: dict[str, str] = field(default_factory=dict)  # a configured key, and the one now in its place
    counter: int = 0
    commands: dict[str, CommandRecord] = field(default_factory=dict)
    desired: Desired = field(default_factory=Desired)
    desired_sha256: str = ""  # of the order, and after a '/' the protocol of the edgeq that read it
    applied_revision: int = 0
    applied_profile: str | None = None
    releases: dict[str, ReleaseRecord] = field(default_factory=dict)
    applied_settings: tuple[str, ...] = ()  # by id

    def drop_outdated(self) -> None:
        settings = [setting.id for setting in self.desired.settings]
        self.applied_settings = tuple(each for each in settings if each in self.applied_settings)
        wanted = {release.id for release in (*self.desired.releases, *self.desired.fallbacks)}
        old = [key for key, each in self.releases.items() if key not in wanted and each.status not in RUNNING]
        for key in old[:-MAX_OLD_RECORDS]:
            del self.releases[key]


def _checksum(entries: object) -> str:
    """Each version hashes differently, so a rotted version is not taken for a newer edgeq's."""
    return hashlib.sha256(b" " * (VERSION - 1) + json.dumps(entries, default=as_json).encode()).hexdigest()


def desired_on(state_dir: Path) -> Desired:
    """For a command that runs beside the daemon, and must write nothing here."""
    try:
        return parse(Desired, json.loads((state_dir / FOLDER / FILE).read_bytes())["entries"]["desired"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError, Rejected):
        return Desired()


class Ledger:
    """`entries` is replaced, never changed in place, so any thread may read it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._lock = threading.Lock()
        self.entries = Entries()
        for leftover in folder.glob(f"{TEMPORARY_PREFIX}*"):
            with suppress(OSError):
                leftover.unlink()
        with suppress(FileNotFoundError, NotADirectoryError):
            self._load(self._path.read_bytes())

    @property
    def desired(self) -> Desired:
        return self.entries.desired

    def restore_file(self) -> None:
        """The state folder may have been deleted, and the counters must not go with it."""
        if self.entries != Entries() and not self._path.exists():
            with self.change(must_write=False):
                pass

    @contextmanager
    def change(self, must_write: bool = True) -> Iterator[Entries]:
        """If it cannot be written, raise EdgeqError and change nothing, or else keep it in memory."""
        with self._lock:
            known = self.entries
            edited = replace(known, commands=dict(known.commands), releases=dict(known.releases))
            yield edited
            stored = {"version": VERSION, "sha256": _checksum(edited), "entries": edited}
            content = json.dumps(stored, default=as_json).encode()
            try:
                with suppress(OSError):  # the write below reports it
                    self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                write_using_reserve(
                    self._path.parent.parent, lambda: write_atomically(self._path, content, 0o600)
                )
            except EdgeqError:
                if must_write:
                    raise
            self.entries = edited

    def _load(self, content: bytes) -> None:
        newer = False
        with suppress(ValueError, KeyError, TypeError, RecursionError, Rejected):
            stored = json.loads(content)
            version = stored["version"]
            checksum_matches = stored.get("sha256") == _checksum(stored.get("entries"))
            newer = version > VERSION and not checksum_matches
            if version == VERSION and checksum_matches:
                self.entries = parse(Entries, stored["entries"], lenient=True)
                return
        if newer:
            raise InputError(f"{self._path}: was written by a newer edgeq. Upgrade edgeq.")
        log.warning("fleet: %s is damaged; starting a new one, and voiding earlier commands.", self._path)
        with self.change(must_write=False) as entries:
            entries.epoch = os.urandom(6).hex()
