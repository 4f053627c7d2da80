"""Clearing what a power cut or a replaced release left behind."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from edgeq.files import TEMPORARY_PREFIX
from edgeq.store.checksummed import Damaged
from edgeq.store.locks import Busy, holding
from edgeq.store.store import CAPTURED, Store, delete


def sweep(store: Store) -> None:
    """Delete temporary files, and whatever no record refers to."""
    with store.locked():
        for scratch in store.root.glob("work/*"):
            with suppress(Busy, OSError), holding(scratch):
                delete(scratch)
        for pattern in ("", "quarantine/", "models/", "models/*/", "models/*/releases/*/"):
            for leftover in store.root.glob(f"{pattern}{TEMPORARY_PREFIX}*"):
                delete(leftover)
        # Jobs and applications write these without the lock.
        for pattern in ("cache/", "inbox/", f"models/*/{CAPTURED}/"):
            for leftover in filter(_writer_is_gone, store.root.glob(f"{pattern}{TEMPORARY_PREFIX}*")):
                delete(leftover)
        for name in store.names():
            with suppress(Damaged, OSError):
                _sweep_model(store, name)


def _writer_is_gone(temporary: Path) -> bool:
    try:
        os.kill(int(temporary.name.removeprefix(TEMPORARY_PREFIX).partition("-")[0]), 0)
    except PermissionError:
        return False
    except (ProcessLookupError, ValueError, OverflowError):
        return True
    return False


def _sweep_model(store: Store, name: str) -> None:
    entry, linked = store.entry(name), store.linked_file(name) or ""
    for folder in (store.folder(name) / "releases").iterdir():
        if folder.name not in entry.releases:
            if folder.name not in linked:
                leaving = folder.with_name(TEMPORARY_PREFIX + os.urandom(4).hex())
                os.rename(folder, leaving)  # so that a half-deleted release is never taken for a cached one
                delete(leaving)
            continue
        release = store.release(name, folder.name)
        in_use = [release.source_file, linked, entry.active.file if entry.active else ""]
        kept = {Path(file).stem for file in (*in_use, *(each.file for each in release.variants.values()))}
        for file in (*folder.glob(f"*{release.suffix}"), *folder.glob("*.yaml")):
            if file.stem not in kept:
                delete(file)
        for file in folder.glob("samples/seen-*"):
            if f"samples/{file.name}" != release.samples:
                delete(file)
