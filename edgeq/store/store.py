"""The store's layout, and reading and writing its records.

    store.json                     the format version
    models/NAME/model.json         the Entry
    models/NAME/current.tflite     a link to the active variant; current.onnx for ONNX
    models/NAME/releases/ID/       source.tflite, samples/, variants, recipes, release.json, origin.json
    models/NAME/captured/          real inputs, where the owner turned that on
    reserve                        room for records on a full disk
    work/, quarantine/, cache/     unfinished files, damaged files, the self-test and CPU profile

Readers take no lock, since every file is replaced whole. Writers hold `locked()`, briefly.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgeq.errors import EdgeqError, InputError, suggest
from edgeq.files import sync_directory, temporary_beside
from edgeq.records import record_to_json
from edgeq.store.checksummed import Damaged, read_checksummed, write_checksummed
from edgeq.store.disk import write_using_reserve
from edgeq.store.location import is_local_name, parse_local_name
from edgeq.store.locks import holding
from edgeq.store.records import Entry, Release

LINKS = ("current.tflite", "current.onnx")
ENTRY, CAPTURED = "model.json", "captured"
RELEASE, ORIGIN = "release.json", "origin.json"
CACHE = "cache"
LOCK_WAIT_S = 20


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.models = self.root / "models"
        self.cache = self.root / CACHE
        self._holder: int | None = None
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{root}: is not a folder. Give --state-dir a folder.")
        with suppress(Damaged):  # it holds nothing but the version, and `create` writes it again
            read_checksummed(self.root / "store.json", dict)

    def create(self) -> None:
        self.models.mkdir(parents=True, exist_ok=True)
        with self.locked():
            try:
                read_checksummed(self.root / "store.json", dict)
            except Damaged:
                with suppress(EdgeqError):  # a full or read-only disk still serves what it has
                    write_checksummed(self.root / "store.json", {})

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._holder == threading.get_ident():
            yield
            return
        with holding(self.root, LOCK_WAIT_S):
            self._holder = threading.get_ident()
            try:
                yield
            finally:
                self._holder = None

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the store's disk. It is locked while in use, so a sweep can tell a leftover."""
        folder = self.root / "work" / os.urandom(8).hex()
        with ExitStack() as stack:
            with self.locked():
                folder.parent.mkdir(exist_ok=True)
                folder.mkdir(0o700)
                stack.enter_context(holding(folder))
            stack.callback(delete, folder)
            yield folder

    def is_owned(self) -> bool:
        """By this process's user. A file that another user writes, even root, may be closed to the owner."""
        return self.models.stat().st_uid == os.geteuid()

    def folder(self, name: str) -> Path:
        return self.models / parse_local_name(name)

    def release_folder(self, name: str, release_id: str) -> Path:
        return self.folder(name) / "releases" / release_id

    def names(self) -> list[str]:
        try:
            with os.scandir(self.models) as found:
                return sorted(each.name for each in found if is_local_name(each.name) and each.is_dir())
        except FileNotFoundError:
            return []

    def require(self, name: str) -> None:
        if not self.folder(name).is_dir():
            hint = suggest(name, names) if (names := self.names()) else "Add one with 'edgeq add NAME MODEL'."
            raise InputError(f"There is no model '{name}' in {self.root}. {hint}")

    def entry_path(self, name: str) -> Path:
        return self.folder(name) / ENTRY

    def entry(self, name: str) -> Entry:
        self.require(name)
        return read_checksummed(self.entry_path(name), Entry.from_json)

    def release(self, name: str, release_id: str) -> Release:
        return read_checksummed(self.release_folder(name, release_id) / RELEASE, Release.from_json)

    def live(self, name: str) -> tuple[Entry, Release]:
        entry = self.entry(name)
        if entry.live is None:
            raise InputError(f"'{name}' is not live yet. Wait for its build, or add it again.")
        return entry, self.release(name, entry.live)

    def save_release(self, name: str, release: Release) -> None:
        write_checksummed(self.release_folder(name, release.id) / RELEASE, release.to_json())

    def save_entry(self, name: str, entry: Entry) -> None:
        """After a cut between the record and the link, the link is whole and the next decision moves it."""
        write_using_reserve(self.root, lambda: self._write_entry(name, entry))

    def _write_entry(self, name: str, entry: Entry) -> None:
        if entry.active and self.linked_file(name) is None:
            self.point_at(name, entry.active.file)  # no model is ever live without one
        write_checksummed(self.entry_path(name), record_to_json(entry))
        if entry.active:
            self.point_at(name, entry.active.file)

    def current(self, name: str) -> Path:
        links = [self.folder(name) / link for link in LINKS]
        return next(filter(os.path.islink, links), links[0])

    def linked_file(self, name: str) -> str | None:
        try:
            return os.readlink(self.current(name))
        except OSError:
            return None

    def point_at(self, name: str, file: str) -> None:
        if self.linked_file(name) != file:
            link = self.folder(name) / f"current{Path(file).suffix}"
            temporary = temporary_beside(link)
            os.symlink(file, temporary)
            os.replace(temporary, link)
            for other in set(LINKS) - {link.name}:  # the model has changed its format
                (link.parent / other).unlink(missing_ok=True)
            sync_directory(link.parent)

    def remove(self, name: str) -> None:
        """One rename takes the model away whole. It needs no free space, as this is how space is made."""
        self.require(name)
        with self.locked():
            self.require(name)
            leaving = temporary_beside(self.folder(name))
            os.rename(self.folder(name), leaving)
            sync_directory(self.models)
        delete(leaving)


def delete(path: Path) -> None:
    import shutil

    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()
