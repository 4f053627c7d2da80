"""Copying a model and its samples into the store, as a staged release."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeq.errors import InputError
from edgeq.files import replacing, require_file, sha256_of, sync_directory
from edgeq.records import record_to_json
from edgeq.store.checksummed import Damaged, write_checksummed
from edgeq.store.records import Entry, Release
from edgeq.store.store import ENTRY, ORIGIN, RELEASE, SOURCE, Store, delete

MAX_SAMPLE_FILES = 200_000


@dataclass(frozen=True)
class Arrival:
    """Files outside the store, and the release that they would become."""

    model: Path
    samples: Path | None
    release: Release
    bytes: int


def _sample_files(samples: Path) -> Iterator[Path]:
    if not samples.is_dir():
        yield samples
        return
    count, seen = 0, set()
    for folder, folders, files in os.walk(samples, followlinks=True):
        seen.add(os.path.realpath(folder))  # a link may lead back up
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in visible if os.path.realpath(Path(folder, name)) not in seen)
        count += len(files) + len(folders)
        if count > MAX_SAMPLE_FILES:
            raise InputError(f"{samples}: holds over {MAX_SAMPLE_FILES:,} files. A few hundred are enough.")
        paths = (Path(folder, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def samples_sha256(samples: Path) -> str:
    digest = hashlib.sha256()
    for file in _sample_files(samples):
        require_file(file)
        digest.update(os.fsencode(file.relative_to(samples)) + b"\0" + sha256_of(file).encode())
    return digest.hexdigest()


def identify(model: Path, samples: Path | None, options: dict[str, Any]) -> Arrival:
    """The same model, samples and options always get the same release id."""
    size = require_file(model)
    source, sampled = sha256_of(model), samples_sha256(samples) if samples else None
    inputs = hashlib.sha256(json.dumps([sampled, options], sort_keys=True).encode()).hexdigest()
    stored = None
    if samples:
        size += sum(file.stat().st_size for file in _sample_files(samples))
        stored = "samples/given" + ("" if samples.is_dir() else samples.suffix.lower())
    return Arrival(
        model, samples, Release(f"{source[:12]}-{inputs[:8]}", source, options, stored, sampled), size
    )


def copy_durably(source: Path, target: Path, mode: int = 0o666) -> None:
    with source.open("rb") as original, replacing(target, mode) as copy:
        shutil.copyfileobj(original, copy, 1 << 20)


def holder_of(store: Store, release_id: str, preferred: str) -> str | None:
    """A model that already has this release."""
    for name in (preferred, *store.names()):
        with suppress(Damaged):
            store.release(name, release_id)
            return name
    return None


def stage(store: Store, name: str, arrival: Arrival, promote: bool) -> None:
    release = arrival.release
    with store.scratch() as scratch:
        model_folder = scratch / name
        draft = model_folder / "releases" / release.id
        holder = holder_of(store, release.id, name)
        if holder != name:
            draft.mkdir(parents=True)
            _copy_in(arrival, draft)
            if holder:
                release = _borrow_variants(store, holder, release, draft)
            write_checksummed(draft / ORIGIN, record_to_json(arrival.release))
            write_checksummed(draft / RELEASE, record_to_json(release))
            write_checksummed(model_folder / ENTRY, record_to_json(Entry(staged=release.id, promote=promote)))
            sync_directory(draft.parent)
        with store.locked():
            if holder != name and not store.folder(name).exists():
                os.rename(model_folder, store.folder(name))
                sync_directory(store.models)
                return
            entry, home = store.entry(name), store.release_folder(name, release.id)
            if not home.exists():
                os.rename(draft, home)
                sync_directory(home.parent)
            staged = None if entry.live == release.id else release.id
            if (wanted := replace(entry, staged=staged, promote=promote and bool(staged))) != entry:
                store.save_entry(name, wanted)


def has_whole_inputs(folder: Path, release: Release) -> bool:
    with suppress(InputError, OSError):
        return sha256_of(folder / SOURCE) == release.sha256 and (
            not release.samples or samples_sha256(folder / release.samples) == release.samples_sha256
        )
    return False


def mend(store: Store, name: str, arrival: Arrival) -> None:
    """A release that arrives again replaces whatever of its source, samples or record has rotted."""
    fresh, home = arrival.release, store.release_folder(name, arrival.release.id)
    if not home.exists():
        return
    if not has_whole_inputs(home, fresh):
        with store.scratch() as scratch:
            _copy_in(arrival, scratch)
            with store.locked():
                os.replace(scratch / SOURCE, home / SOURCE)
                if fresh.samples:
                    (home / "samples").mkdir(0o700, exist_ok=True)
                    delete(home / fresh.samples)
                    os.rename(scratch / fresh.samples, home / fresh.samples)
                    sync_directory(home / "samples")
                sync_directory(home)
    with store.locked():
        try:
            known = store.release(name, fresh.id)
        except Damaged:
            if home.exists():
                store.save_release(name, fresh)
            return
        if known.samples != fresh.samples and not has_whole_inputs(home, known):  # kept inputs rotted
            store.save_release(
                name, replace(known, samples=fresh.samples, samples_sha256=fresh.samples_sha256)
            )


def _copy_in(arrival: Arrival, draft: Path) -> None:
    release = arrival.release
    copy_durably(arrival.model, draft / SOURCE)
    whole = sha256_of(draft / SOURCE) == release.sha256
    (draft / "samples").mkdir(0o700)
    if arrival.samples and release.samples:
        for file in _sample_files(arrival.samples):
            target = draft / release.samples / file.relative_to(arrival.samples)
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            copy_durably(file, target, 0o600)
        for folder, _, _ in os.walk(draft / "samples"):  # a new folder's own name must be durable too
            sync_directory(Path(folder))
        whole &= samples_sha256(draft / release.samples) == release.samples_sha256
    if not whole:
        raise InputError(f"{arrival.model}: it or its samples changed while being copied. Add it again.")


def _borrow_variants(store: Store, holder: str, release: Release, draft: Path) -> Release:
    """What another name built from the same files. A file that does not arrive whole is built anew."""
    built, variants = store.release(holder, release.id), {}
    for name, variant in built.variants.items():
        original = store.release_folder(holder, release.id) / variant.file
        with suppress(FileNotFoundError):
            if variant.samples == release.samples and sha256_of(original) == variant.sha256:
                copy_durably(original, draft / variant.file)
                variants[name] = variant
                copy_durably(original.with_suffix(".yaml"), (draft / variant.file).with_suffix(".yaml"))
    return replace(release, variants=variants, refused=built.refused, refused_by=built.refused_by)
