"""Finding damage by hash, mending it or setting it aside."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeq.card import FLOAT
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of, sync_directory
from edgeq.store.checksummed import Damaged, read_checksummed, write_checksummed
from edgeq.store.intake import copy_durably
from edgeq.store.records import Entry, Release
from edgeq.store.store import ORIGIN, Store, delete

KEPT_IN_QUARANTINE = 4
KEPT_VERDICTS = 1024


class Integrity:
    """Remembers each file's verdict until the file changes, so that a switch need not hash."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._verdicts: dict[Path, tuple[tuple[int, ...], str]] = {}

    def is_whole(self, path: Path, sha256: str, reread: bool = False) -> bool:
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            known = self._verdicts.get(path)
            if reread or not known or known[0] != stamp:
                if len(self._verdicts) > KEPT_VERDICTS:
                    self._verdicts.clear()
                known = self._verdicts[path] = (stamp, sha256_of(path))
        except OSError:
            return False
        return known[1] == sha256

    def repair(self, name: str, reread: bool = False) -> list[str]:
        """Mend what can be mended, and say what was found. Lost variants are then simply not built yet."""
        findings: list[str] = []
        store = self._store
        with store.locked():
            entry = self._repair_entry(name, findings)
            releases = [self._repair_release(name, release_id, findings) for release_id in entry.releases]
        for release in filter(None, releases):
            self._repair_files(name, release, reread, findings)
        return findings

    def _repair_entry(self, name: str, findings: list[str]) -> Entry:
        store = self._store
        with suppress(Damaged):
            return store.entry(name)
        folders = sorted((store.folder(name) / "releases").glob("[0-9a-f]*"), key=os.path.getmtime)
        ids = [folder.name for folder in reversed(folders)]
        live = next((each for each in ids if each in (store.linked_file(name) or "")), None)
        other = next((each for each in ids if each != live), None)
        entry = Entry(live=live, previous=other) if live else Entry(staged=other, promote=True)
        store.save_entry(name, entry)
        findings.append("The model's record was damaged and is restored from its link. Any pin is lost.")
        return entry

    def _repair_release(self, name: str, release_id: str, findings: list[str]) -> Release | None:
        store = self._store
        origin_path = store.release_folder(name, release_id) / ORIGIN
        release = origin = None
        with suppress(Damaged):
            release = store.release(name, release_id)
        with suppress(Damaged):
            origin = read_checksummed(origin_path, Release.from_json)
        if release and not origin:
            write_checksummed(origin_path, replace(release, variants={}, refused={}).to_json())
        elif origin and not release:
            store.save_release(name, release := origin)
            findings.append("The cards were damaged, so the ladder is built again from the source.")
        elif not release:
            findings.append(
                f"Both records of release {release_id} are damaged. Add or deploy the model again."
            )
        return release

    def _repair_files(self, name: str, release: Release, reread: bool, findings: list[str]) -> None:
        folder = self._store.release_folder(name, release.id)
        damaged = {
            key: variant
            for key, variant in release.variants.items()
            if not self.is_whole(folder / variant.file, variant.sha256, reread)
        }
        # The float rung is a second copy of the source, so either one restores the other.
        source_whole = self.is_whole(folder / release.source_file, release.sha256, reread)
        if FLOAT in release.variants and source_whole == (FLOAT in damaged):
            copies = (folder / release.source_file, folder / release.variants[FLOAT].file)
            good, bad = copies if source_whole else reversed(copies)
            with self._store.scratch() as scratch:
                copy_durably(good, scratch / release.source_file)
                os.replace(scratch / release.source_file, bad)
            sync_directory(folder)
            damaged.pop(FLOAT, None)
            findings.append("A copy of the source was damaged and is restored from the other.")
        elif not source_whole and folder.exists():
            findings.append("The source is damaged, so nothing can be built. Add or deploy the model again.")
        if damaged:
            with self._store.locked():
                now = self._store.release(name, release.id)
                lost = [key for key, variant in damaged.items() if now.variants.get(key) == variant]
                kept = {key: variant for key, variant in now.variants.items() if key not in lost}
                self._store.save_release(name, replace(now, variants=kept))
                for key in lost:
                    self._quarantine(name, folder / damaged[key].file)
                    findings.append(
                        f"The {key} variant was damaged. It is set aside and will be built again."
                    )

    def _quarantine(self, name: str, path: Path) -> None:
        """A copy, since the link may still point at the file; the sweep takes it once that has moved."""
        folder = self._store.root / "quarantine"
        with suppress(OSError, EdgeqError):
            folder.mkdir(exist_ok=True)
            for old in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)[KEPT_IN_QUARANTINE - 1 :]:
                delete(old)
            copy_durably(path, folder / f"{name}-{path.name}")
