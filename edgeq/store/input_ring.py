"""The application's side of keeping real inputs: a file for each, in a set that stays varied."""

from __future__ import annotations

import math
import os
import time
import zipfile
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.files import replacing
from edgeq.runtime.appearance import Appearance, appearance_of
from edgeq.runtime.variety import Variety
from edgeq.store.captured import Consent, input_file, places_per_scene, read_consent

CHECK_CONSENT_EVERY_S = 1.0
MAX_WAITING = 8
UNREADABLE = (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error)
# Stored beside the inputs, so that a new process need not read them all. Without these it works them out.
APPEARANCE, PORTS = "appearance_v1", "ports_v1"


def stored_inputs(stored: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    count = sum(key.startswith("arr_") for key in stored)
    return [stored[f"arr_{position}"] for position in range(count)]


def _ports_of(inputs: Sequence[NDArray[Any]]) -> str:
    return " ".join(f"{array.dtype.name}{list(array.shape)}" for array in inputs)


def _stored_appearance(path: Path, ports: str) -> Appearance | None:
    """None for a file that is missing or damaged, or was kept for a model with other inputs."""
    with suppress(*UNREADABLE), np.load(path) as stored:
        if APPEARANCE in stored.files:
            return stored[APPEARANCE] if str(stored[PORTS]) == ports else None
        inputs = stored_inputs(stored)
        return appearance_of(inputs) if _ports_of(inputs) == ports else None
    return None


class InputRing:
    """`offer` only copies; `save`, on another thread, does the writing."""

    def __init__(self, folder: Path) -> None:
        self.wants_at = math.inf  # by time.perf_counter; never, without consent
        self._folder = folder
        self._consent: Consent | None = None
        self._checked_at = -math.inf
        self._waiting: deque[list[NDArray[Any]]] = deque(maxlen=MAX_WAITING)
        self._variety: Variety | None = None
        self._ports = ""  # those that `_variety` is of
        self._changed_ns: dict[int, int | None] = {}  # of each slot's file, as `_variety` has it

    def offer(self, inputs: Sequence[NDArray[Any]], now: float) -> None:
        consent = self._consent
        self.wants_at = now + consent.every_s if consent else math.inf
        self._waiting.append([array.copy() for array in inputs])

    def save(self) -> None:
        if time.monotonic() - self._checked_at >= CHECK_CONSENT_EVERY_S:
            self._checked_at = time.monotonic()
            if (consent := read_consent(self._folder)) != self._consent:
                self._consent, self.wants_at = consent, 0 if consent else math.inf
                self._variety = None
        for _ in range(len(self._waiting)):
            inputs = self._waiting.popleft()
            if self._consent and all(array.dtype.kind != "f" or np.isfinite(array).all() for array in inputs):
                self._keep(inputs, self._consent)

    def _keep(self, inputs: list[NDArray[Any]], consent: Consent) -> None:
        look, ports = appearance_of(inputs), _ports_of(inputs)
        slot = self._as_on_disk(consent, ports).slot_for(look)
        if slot is None:
            return
        summary: dict[str, Any] = {APPEARANCE: look, PORTS: ports}
        with replacing(input_file(self._folder, slot), 0o600) as file:
            np.savez(file, *inputs, **summary)
            if consent.shared:
                self._share(file.fileno())
        self._changed_ns.pop(slot, None)  # a coarse clock may not show the change

    def _as_on_disk(self, consent: Consent, ports: str) -> Variety:
        """An earlier run of the application, or another one beside it, may have kept inputs too."""
        if self._variety is None or ports != self._ports:
            self._variety = Variety(consent.count, places_per_scene(consent.count))
            self._ports, self._changed_ns = ports, {}
        for slot in range(consent.count):
            changed_ns = self._file_changed_ns(slot)
            if slot not in self._changed_ns or changed_ns != self._changed_ns[slot]:
                self._changed_ns[slot] = changed_ns
                self._variety.put(slot, _stored_appearance(input_file(self._folder, slot), ports))
        return self._variety

    def _share(self, descriptor: int) -> None:
        """The daemon is another user, and reads the file through the folder's group."""
        group = self._folder.stat().st_gid
        if os.fstat(descriptor).st_gid != group:
            os.fchown(descriptor, -1, group)
        os.fchmod(descriptor, 0o640)

    def _file_changed_ns(self, slot: int) -> int | None:
        try:
            return input_file(self._folder, slot).stat().st_mtime_ns
        except OSError:
            return None
