"""Finding a program's model in the store, or putting it there."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from edgeq.client.stand_ins.model_file import ModelFile
from edgeq.client.stand_ins.settings import ANY_NAME, Settings
from edgeq.errors import EdgeqError
from edgeq.store.control import ask_daemon
from edgeq.store.found import Found, free_name, leave_in_inbox, name_of, store_found, stored_releases
from edgeq.store.store import CAPTURED, Store
from edgeq.terminal import printable

REFRESH_TIMEOUT_S = 0.5


def tell(text: str) -> None:
    """Past `sys.stderr`, which the program may have pointed at something of its own."""
    if sys.__stderr__:
        with suppress(OSError):
            os.write(2, f"edgeq: {printable(text)}\n".encode())


class Storing:
    def __init__(self, file: ModelFile, suffix: str, settings: Settings) -> None:
        self.file, self.is_whole = file, True
        self._suffix, self._settings = suffix, settings
        self._found: Found | None = None
        self._is_in_inbox = False

    @property
    def store(self) -> Store:
        return Store(Path(self._settings.state_dir))

    def may_have_a_rung(self) -> bool:
        """Whether a model of its size runs on one. That needs no hash, which takes long on a large file."""
        store = self.store
        for name, release in stored_releases(store).items():
            with suppress(EdgeqError, OSError):
                source = store.release_folder(name, release.id) / release.source_file
                active = store.entry(name).active
                if (
                    active
                    and active.sha256 != release.sha256
                    and source.stat().st_size == self.file.size_bytes
                ):
                    return True
        return False

    def known_name(self) -> str | None:
        if self._found is None:
            self._found, self.is_whole = self.file.identify(self._suffix)
        return name_of(self.store, self._found.sha256)

    def name(self) -> str | None:
        """Stores it if it is new. None while it waits for the daemon of another user."""
        name = self.known_name()
        if name and self._is_in_inbox:
            self._announce(name)
        if name or self._is_in_inbox:
            return name
        store, found, settings = self.store, self._found, self._settings
        assert found
        with self.file.content() as content:
            if store.models.exists() and not store.is_owned():
                leave_in_inbox(store, found, content)
                self._is_in_inbox = True
            else:
                consent = settings.consents.get(free_name(store, found), settings.consents[ANY_NAME])
                name, is_new = store_found(store, found, content, settings.quota_bytes, consent)
                if is_new:
                    self._announce(name)
        ask_daemon(store.root, "refresh", REFRESH_TIMEOUT_S)
        return name

    def _announce(self, name: str) -> None:
        folder, settings = self.store.folder(name) / CAPTURED, self._settings
        kept = f"Some of its inputs are kept in {folder}, on this device only" if folder.exists() else ""
        text = (
            f"stored {self.file.label} as '{name}'. {kept or 'None of its inputs are kept'}; "
            f"'edgeq remove {name}{settings.device_flags}' deletes all of it."
        )
        if self._suffix == ".onnx" and not settings.can_build_onnx:
            text += " To build from it, run: pip install 'edgeq[onnx]'"
        tell(text)
