"""What a device has been told and has done. It is written before anything is acted on."""

from __future__ import annotations

import copy
import hashlib
import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from edgeq.errors import EdgeqError, InputError
from edgeq.files import TEMPORARY_PREFIX, write_atomically
from edgeq.fleet.actions import Document
from edgeq.fleet.orders import Desired
from edgeq.fleet.wire import Rejected
from edgeq.store.disk import write_using_reserve

VERSION = 1
FOLDER, FILE = "fleet", "ledger.json"  # in the state folder

log = logging.getLogger(__name__)


@dataclass
class Entries:
    epoch: str = ""  # changes when the counters are lost, which voids every command signed before
    keys: dict[str, str] = field(default_factory=dict)  # a configured key, and the one now in its place
    counter: int = 0
    commands: dict[str, Document] = field(default_factory=dict)
    desired: Document = field(default_factory=lambda: Desired().to_json())
    desired_sha256: str = ""
    applied_revision: int = 0
    applied_profile: str | None = None
    releases: dict[str, Document] = field(default_factory=dict)
    applied_settings: list[str] = field(default_factory=list)  # by id


def _checksum(entries: object) -> str:
    """Each version hashes differently, so a rotted version is not taken for a newer edgeq's."""
    return hashlib.sha256(b" " * (VERSION - 1) + json.dumps(entries).encode()).hexdigest()


def desired_on(state_dir: Path) -> Desired:
    """For a command that runs beside the daemon, and must write nothing here."""
    try:
        return Desired.from_json(json.loads((state_dir / FOLDER / FILE).read_bytes())["entries"]["desired"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError, Rejected):
        return Desired()


class Ledger:
    """`entries` is replaced, never changed in place, so any thread may read it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._lock = threading.Lock()
        self.entries = Entries()
        self._parsed: tuple[Document, Desired] = ({}, Desired())
        for leftover in folder.glob(f"{TEMPORARY_PREFIX}*"):
            with suppress(OSError):
                leftover.unlink()
        with suppress(FileNotFoundError, NotADirectoryError):
            self._load(self._path.read_bytes())

    @property
    def desired(self) -> Desired:
        document = self.entries.desired
        if (parsed := self._parsed)[0] != document:
            parsed = self._parsed = (document, Desired.from_json(document))
        return parsed[1]

    def restore_file(self) -> None:
        """The state folder may have been deleted, and the counters must not go with it."""
        if self.entries != Entries() and not self._path.exists():
            with self.change(must_write=False):
                pass

    @contextmanager
    def change(self, must_write: bool = True) -> Iterator[Entries]:
        """If it cannot be written, raise EdgeqError and change nothing, or else keep it in memory."""
        with self._lock:
            edited = copy.deepcopy(self.entries)
            yield edited
            entries = asdict(edited)
            content = json.dumps({"version": VERSION, "sha256": _checksum(entries), "entries": entries})
            try:
                with suppress(OSError):  # the write below reports it
                    self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                write_using_reserve(
                    self._path.parent.parent, lambda: write_atomically(self._path, content.encode(), 0o600)
                )
            except EdgeqError:
                if must_write:
                    raise
            self.entries = edited

    def _load(self, content: bytes) -> None:
        newer = False
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(content)
            version = stored["version"]
            checksum_matches = stored.get("sha256") == _checksum(stored.get("entries"))
            newer = version > VERSION and not checksum_matches
            if version == VERSION and checksum_matches:
                self.entries = Entries(**stored["entries"])
                return
        if newer:
            raise InputError(f"{self._path}: was written by a newer edgeq. Upgrade edgeq.")
        log.warning("fleet: %s is damaged; starting a new one, and voiding earlier commands.", self._path)
        with self.change(must_write=False) as entries:
            entries.epoch = os.urandom(6).hex()
