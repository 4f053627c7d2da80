"""Copying a model and its samples into the store, as a staged release."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import replacing, sha256_of, sync_directory
from edgeq.records import record_to_json
from edgeq.store.arrival import Arrival, samples_sha256
from edgeq.store.checksummed import Damaged, write_checksummed
from edgeq.store.records import Entry, Release
from edgeq.store.store import ENTRY, ORIGIN, RELEASE, Store, delete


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
        incoming = model_folder / "releases" / release.id
        holder = holder_of(store, release.id, name)
        if holder != name:
            incoming.mkdir(parents=True)
            _copy_in(arrival, incoming)
            if holder:
                release = _borrow_variants(store, holder, release, incoming)
            write_checksummed(incoming / ORIGIN, arrival.release.to_json())
            write_checksummed(incoming / RELEASE, release.to_json())
            write_checksummed(model_folder / ENTRY, record_to_json(Entry(staged=release.id, promote=promote)))
            sync_directory(incoming.parent)
        with store.locked():
            if holder != name and not store.folder(name).exists():
                os.rename(model_folder, store.folder(name))
                sync_directory(store.models)
                return
            entry, home = store.entry(name), store.release_folder(name, release.id)
            if not home.exists():
                os.rename(incoming, home)
                sync_directory(home.parent)
            staged = None if entry.live == release.id else release.id
            if (wanted := replace(entry, staged=staged, promote=promote and bool(staged))) != entry:
                store.save_entry(name, wanted)


def has_whole_inputs(folder: Path, release: Release) -> bool:
    with suppress(InputError, OSError):
        digests = release.attachments | ({release.samples: release.samples_sha256} if release.samples else {})
        return sha256_of(folder / release.source_file) == release.sha256 and all(
            samples_sha256(folder / path) == digest for path, digest in digests.items()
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
                os.replace(scratch / fresh.source_file, home / fresh.source_file)
                (home / "samples").mkdir(0o700, exist_ok=True)
                for part in list((scratch / "samples").iterdir()):
                    delete(home / "samples" / part.name)
                    os.rename(part, home / "samples" / part.name)
                sync_directory(home / "samples")
                sync_directory(home)
    with store.locked():
        try:
            store.release(name, fresh.id)
        except Damaged:
            if home.exists():
                store.save_release(name, fresh)


def _copy_in(arrival: Arrival, incoming: Path) -> None:
    (incoming / "samples").mkdir(0o700)
    for stored, file in arrival.files.items():
        (incoming / stored).parent.mkdir(0o700, parents=True, exist_ok=True)
        copy_durably(file, incoming / stored, 0o666 if stored == arrival.release.source_file else 0o600)
    for folder, _, _ in os.walk(incoming / "samples"):  # a new folder's own name must be durable too
        sync_directory(Path(folder))
    if not has_whole_inputs(incoming, arrival.release):
        model = arrival.files[arrival.release.source_file]
        raise InputError(f"{model}: it or its samples changed while being copied. Add it again.")


def _borrow_variants(store: Store, holder: str, release: Release, incoming: Path) -> Release:
    """What another name built from the same files. A file that does not arrive whole is built anew."""
    built, variants = store.release(holder, release.id), {}
    for name, variant in built.variants.items():
        original = store.release_folder(holder, release.id) / variant.file
        with suppress(FileNotFoundError):
            is_same_build = variant.samples == release.samples and not built.kept
            if is_same_build and sha256_of(original) == variant.sha256:
                copy_durably(original, incoming / variant.file)
                variants[name] = variant
                copy_durably(original.with_suffix(".yaml"), (incoming / variant.file).with_suffix(".yaml"))
    return replace(
        release,
        variants=variants,
        refused=built.refused,
        refused_by=built.refused_by,
        can_scale=built.can_scale,
    )
