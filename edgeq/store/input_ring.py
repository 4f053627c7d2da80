"""The application's side of keeping real inputs: a ring of files, the oldest replaced first."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.files import replacing
from edgeq.store.captured import Consent, input_file, read_consent

CHECK_CONSENT_EVERY_S = 1.0
MAX_WAITING = 8


class InputRing:
    """`offer` only copies; `save`, on another thread, does the writing."""

    def __init__(self, folder: Path) -> None:
        self.wants_at = math.inf  # by time.perf_counter; never, without consent
        self._folder = folder
        self._consent: Consent | None = None
        self._checked_at = -math.inf
        self._waiting: deque[list[NDArray[Any]]] = deque(maxlen=MAX_WAITING)
        self._slot = 0

    def offer(self, inputs: Sequence[NDArray[Any]], now: float) -> None:
        consent = self._consent
        self.wants_at = now + consent.every_s if consent else math.inf
        self._waiting.append([array.copy() for array in inputs])

    def save(self) -> None:
        if time.monotonic() - self._checked_at >= CHECK_CONSENT_EVERY_S:
            self._checked_at = time.monotonic()
            if (consent := read_consent(self._folder)) != self._consent:
                self._consent, self.wants_at = consent, 0 if consent else math.inf
                self._slot = min(range(consent.count), key=self._written_at) if consent else 0
        for _ in range(len(self._waiting)):
            inputs = self._waiting.popleft()
            if self._consent and all(array.dtype.kind != "f" or np.isfinite(array).all() for array in inputs):
                path = input_file(self._folder, self._slot)
                with replacing(path, 0o600) as file:
                    np.savez(file, *inputs)
                    if self._consent.shared:
                        self._share(file.fileno())
                self._slot = (self._slot + 1) % self._consent.count

    def _share(self, descriptor: int) -> None:
        """The daemon is another user, and reads the file through the folder's group."""
        group = self._folder.stat().st_gid
        if os.fstat(descriptor).st_gid != group:
            os.fchown(descriptor, -1, group)
        os.fchmod(descriptor, 0o640)

    def _written_at(self, slot: int) -> float:
        try:
            return input_file(self._folder, slot).stat().st_mtime
        except OSError:
            return -math.inf
