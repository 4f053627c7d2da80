"""Models that were found in a program. Each is known by its content, and is live at once on its source."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from edgeq.card import FLOAT, Card
from edgeq.errors import EdgeqError
from edgeq.files import replacing, sha256_of, sync_directory
from edgeq.records import record_to_json
from edgeq.runtime.backends import ONNX_RUNTIME, XNNPACK
from edgeq.store.captured import make_captured
from edgeq.store.checksummed import write_checksummed
from edgeq.store.consent import Consent
from edgeq.store.quota import make_room
from edgeq.store.records import Active, Entry, Release, Variant
from edgeq.store.store import CAPTURED, ENTRY, ORIGIN, RELEASE, Store

EXEC, SERVE = "exec", "serve"
WAITING = "Waiting for real inputs, so the source runs."
INBOX = "inbox"  # where a program of another user leaves a model for the daemon
LONGEST_STEM = 48


@dataclass(frozen=True)
class Found:
    stem: str  # of its file's name, as the program gave it
    suffix: str
    sha256: str
    size_bytes: int
    by: str = EXEC


def name_for(stem: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", stem).lstrip("_.-")[:LONGEST_STEM] or "model"


def stored_releases(store: Store) -> dict[str, Release]:
    """By name: the live ones that have real samples, or are gathering them."""
    releases = {}
    for name in store.names():
        with suppress(EdgeqError):
            release = store.live(name)[1]
            if release.has_samples or release.found_by:
                releases[name] = release
    return releases


def name_of(store: Store, sha256: str) -> str | None:
    return next((name for name, release in stored_releases(store).items() if release.sha256 == sha256), None)


def store_found(
    store: Store,
    found: Found,
    content: BinaryIO,
    quota_bytes: int,
    consent: Consent | None,
    name: str | None = None,
) -> tuple[str, bool]:
    """Its name, and whether it is new. With no `name`, another process may have stored it meanwhile."""
    store.create()
    make_room(store, found.size_bytes, quota_bytes)
    release, entry = _records(found)
    assert entry.active
    with store.scratch() as scratch:
        model_folder = scratch / "model"
        folder = model_folder / "releases" / release.id
        folder.mkdir(parents=True)
        (folder / "samples").mkdir(0o700)
        with replacing(folder / release.source_file) as copy:
            shutil.copyfileobj(content, copy)
        if sha256_of(folder / release.source_file) != found.sha256:
            raise EdgeqError("Its file changed while it was being copied.")
        for record in (ORIGIN, RELEASE):
            write_checksummed(folder / record, release.to_json())
        sync_directory(folder.parent)
        if consent:
            make_captured(model_folder / CAPTURED, consent)
        os.symlink(entry.active.file, model_folder / f"current{found.suffix}")
        write_checksummed(model_folder / ENTRY, record_to_json(entry))
        with store.locked():
            if name is None and (known := name_of(store, found.sha256)):
                return known, False
            name = name or free_name(store, found)
            os.rename(model_folder, store.folder(name))
            sync_directory(store.models)
    return name, True


def free_name(store: Store, found: Found) -> str:
    """Many files are called model.onnx."""
    plain = name_for(found.stem)
    return f"{plain}-{found.sha256[:8]}" if store.folder(plain).exists() else plain


def _records(found: Found) -> tuple[Release, Entry]:
    """The float rung is the source's own file, with a card on which nothing is measured yet."""
    backend = ONNX_RUNTIME if found.suffix == ".onnx" else XNNPACK
    card = Card(FLOAT, FLOAT, found.size_bytes, 1.0, 1.0, 1.0, "agreement", 0, 0.0, backend=backend.name)
    source = Variant(f"source{found.suffix}", found.sha256, (card,), is_provisional=True)
    release_id = f"{found.sha256[:12]}-{hashlib.sha256(found.by.encode()).hexdigest()[:8]}"
    release = Release(
        release_id,
        found.sha256,
        variants={FLOAT: source},
        suffix=found.suffix,
        found_by=found.by,
        is_gathering=True,
    )
    active = Active(
        FLOAT, f"releases/{release_id}/{source.file}", found.sha256, 1, asdict(backend), WAITING, FLOAT
    )
    return release, Entry(live=release_id, active=active)


def leave_in_inbox(store: Store, found: Found, content: BinaryIO) -> None:
    path = store.root / INBOX / f"{name_for(found.stem)}.{found.sha256}{found.suffix}"
    if not os.access(path.parent, os.W_OK):
        raise EdgeqError(
            f"{store.root} is another user's. Join its group, with 'share_with_group: on' in the "
            "daemon's configuration, or give exec another --state-dir."
        )
    with replacing(path, 0o640) as copy:
        shutil.copyfileobj(content, copy)
        os.fchown(copy.fileno(), -1, path.parent.stat().st_gid)
        os.fchmod(copy.fileno(), 0o640)


def waiting_in_inbox(store: Store) -> dict[Path, Found]:
    waiting = {}
    for path in store.root.glob(f"{INBOX}/*"):
        named = re.fullmatch(r"(.+)\.([0-9a-f]{64})(\.onnx|\.tflite)", path.name)
        with suppress(OSError):
            if named and path.is_file() and not path.is_symlink():
                stem, sha256, suffix = named.groups()
                waiting[path] = Found(stem, suffix, sha256, path.stat().st_size)
    return waiting
