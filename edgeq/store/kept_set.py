"""A release's kept inputs: one file beside its samples, which it adds to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import sha256_of, sync_directory
from edgeq.store.arrival import samples_sha256
from edgeq.store.checksummed import read_checksummed
from edgeq.store.intake import copy_durably
from edgeq.store.records import Release
from edgeq.store.store import ORIGIN, Store, delete

PATTERN = "samples/kept-*.npz"


def adopt(store: Store, name: str, release_id: str, file: Path) -> None:
    """Moves the file, which holds the earlier kept inputs too, into the release."""
    with store.locked():
        release = store.release(name, release_id)
        if not release.has_samples:  # what was refused on made-up inputs may pass now
            release = replace(release, refused={})
        _save_with(store, name, release, file)


def _save_with(store: Store, name: str, release: Release, file: Path) -> None:
    folder, sha256 = store.release_folder(name, release.id), sha256_of(file)
    kept = PATTERN.replace("*", sha256[:8])
    with file.open("rb") as written:
        os.fsync(written.fileno())
    os.replace(file, folder / kept)
    sync_directory((folder / kept).parent)
    store.save_release(name, replace(release, kept=kept, kept_sha256=sha256))
    for other in set(folder.glob(PATTERN)) - {folder / kept}:
        delete(other)


def forget_if_damaged(store: Store, name: str, release_id: str) -> None:
    """Nobody can supply them again, so they must not block every later build."""
    release = store.release(name, release_id)
    with suppress(OSError):
        folder = store.release_folder(name, release_id)
        if release.kept is None or sha256_of(folder / release.kept) == release.kept_sha256:
            return
    with store.locked():
        store.save_release(name, replace(store.release(name, release_id), kept=None, kept_sha256=None))


def record(
    store: Store, name: str, release_id: str, figures: Mapping[str, float], is_renewed: bool = False
) -> None:
    """Puts the variants' quality on kept inputs on their cards."""
    with store.locked():
        release = store.release(name, release_id)
        variants = dict(release.variants)
        for key in figures.keys() & variants.keys():
            variant = variants[key].with_kept_quality(figures[key])
            variants[key] = replace(variant, renewed_to=figures[key]) if is_renewed else variant
        store.save_release(name, replace(release, variants=variants))


def restore_samples(store: Store, name: str, release_id: str) -> None:
    """An earlier edgeq put kept inputs in the place of the samples and of --eval. Those are still on disk."""
    folder = store.release_folder(name, release_id)
    release, origin = store.release(name, release_id), read_checksummed(folder / ORIGIN, Release.from_json)
    if origin.has_replaced_samples:  # it was damaged, and written anew from the release
        origin = replace(origin, samples=None, samples_sha256=None)
    with store.scratch() as scratch:
        seen, copy = folder / str(release.samples), scratch / "kept.npz"
        with suppress(InputError):
            if samples_sha256(seen) == release.samples_sha256:
                copy_durably(seen, copy, 0o600)
        with store.locked():
            restored = replace(
                store.release(name, release_id),
                options=origin.options,
                samples=origin.samples,
                samples_sha256=origin.samples_sha256,
            )
            if copy.exists():
                _save_with(store, name, restored, copy)
            else:
                store.save_release(name, restored)
