"""Models that come over a socket with no login. Each is tried in a child before it is stored."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path

from edgeq.errors import EdgeqError, InputError
from edgeq.files import sha256_of
from edgeq.formats.detect import is_onnx
from edgeq.scratch import scratch_folder
from edgeq.serve.examining import examined
from edgeq.serve.pool import log
from edgeq.store.consent import Consent
from edgeq.store.control import ask_daemon
from edgeq.store.found import SERVE, Found, store_found
from edgeq.store.store import CAPTURED, Store

MOST_UPLOAD_BYTES = 128_000_000


class Uploads:
    def __init__(self, store: Store, quota_bytes: int, consent_for: Callable[[str], Consent | None]) -> None:
        self._store, self._quota_bytes, self._consent_for = store, quota_bytes, consent_for
        self._turn = asyncio.Lock()  # each of Frigate's detectors sends the same file at its start

    async def take(self, name: str, frames: list[memoryview]) -> None:
        if len(frames) != 1 or len(frames[0]) > MOST_UPLOAD_BYTES:
            raise InputError(f"An upload must be one frame, of at most {MOST_UPLOAD_BYTES:,} bytes.")
        async with self._turn:
            with scratch_folder() as folder:
                path = folder / name
                await asyncio.to_thread(path.write_bytes, frames[0])
                sha256 = await asyncio.to_thread(sha256_of, path)
                if self._store.folder(name).exists():
                    if self._store.live(name)[1].sha256 != sha256:
                        raise InputError(
                            f"'{name}' is another model. To replace it, run 'edgeq remove {name}' first."
                        )
                    return
                try:
                    await examined(path, is_upload=True)
                except EdgeqError as error:
                    raise InputError(
                        f"The upload '{name}' is refused. {str(error).replace(str(path), name)}"
                    ) from None
                await asyncio.to_thread(self._store_it, name, path, sha256)

    def _store_it(self, name: str, path: Path, sha256: str) -> None:
        store, consent = self._store, self._consent_for(name)
        found = Found(name, ".onnx" if is_onnx(path) else ".tflite", sha256, path.stat().st_size, SERVE)
        with path.open("rb") as content:
            store_found(store, found, content, self._quota_bytes, consent, name)
        kept = (
            f"Some of its inputs are kept in {store.folder(name) / CAPTURED}"
            if consent
            else "No input is kept"
        )
        log.warning(
            "Stored Frigate's model as '%s'. %s; 'edgeq remove %s' deletes all of it.", name, kept, name
        )
        ask_daemon(store.root, "refresh")
