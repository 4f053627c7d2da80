"""The application's side of keeping real inputs: a file for each, in a set that stays varied."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.files import replacing
from edgeq.runtime.appearance import appearance_of
from edgeq.runtime.variety import Variety
from edgeq.store.captured import CONSENT, input_file, places_per_scene, read_consent
from edgeq.store.consent import USUAL_COUNT, Consent
from edgeq.store.input_file import Call, ports_of, read_appearance, write_calls

CHECK_CONSENT_EVERY_S = 1.0
MOST_WAITING_BYTES = 4_000_000  # or one larger input
STEPS_A_FILE = 16  # of a model with state
# A full first set is thinned, so that it spans the whole run. That stops at the consent's own pace.
THINNING, FASTEST_THINNING_S = 2.0, 0.2
THINNING_LASTS_S = 86400.0  # a model that is never built must not wear the card at every start


class InputRing:
    """`offer` only copies; `save`, on another thread, does the writing."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.wants_at = math.inf  # by time.perf_counter; never, without consent
        self.any_shape = False  # inputs of other sizes belong to the same model
        self.in_order = False  # a call depends on the one before, so a file holds several in a row
        self._consent: Consent | None = None
        self._checked_at = -math.inf
        self._every_s = 0.0
        self._first_offer_s: float | None = None
        self._offering = threading.Lock()
        self._steps: list[Call] = []
        self._waiting: deque[list[Call]] = deque()
        self._waiting_bytes = 0
        self._variety: Variety | None = None
        self._ports = ""  # those that `_variety` is of
        self._changed_ns: dict[int, int | None] = {}  # of each slot's file, as `_variety` has it
        self._sizes: dict[int, int] = {}
        self._is_thinning = False

    def presume_consent(self) -> None:
        """Hold the first inputs in memory, until there is a folder that says whether they are wanted."""
        self.wants_at = 0.0

    def stop(self) -> None:
        """Drop what waits, and want no more until the consent changes."""
        self.wants_at = math.inf
        self._waiting.clear()

    def offer(self, inputs: Sequence[NDArray[Any]], now: float) -> None:
        if self._offering.acquire(blocking=False):  # of calls that come at once, one is enough
            try:
                self._take([array.copy() for array in inputs], now)
            finally:
                self._offering.release()

    def _take(self, call: Call, now: float) -> None:
        self._first_offer_s = self._first_offer_s or now
        if self._steps and ports_of(call) != ports_of(self._steps[0]):
            self.end_sequence()
        self._steps.append(call)
        size_bytes = sum(array.nbytes for array in call)
        self._waiting_bytes += size_bytes
        has_room = self._waiting_bytes + size_bytes <= MOST_WAITING_BYTES
        if self.in_order and has_room and len(self._steps) < STEPS_A_FILE:
            return
        self.end_sequence()
        has_room = has_room and len(self._waiting) < USUAL_COUNT
        self.wants_at = now + self._every_s if has_room else math.inf

    def end_sequence(self) -> None:
        steps, self._steps = self._steps, []
        if steps:
            self._waiting.append(steps)

    def save(self) -> None:
        if self.folder is None:
            return
        if time.monotonic() - self._checked_at >= CHECK_CONSENT_EVERY_S:
            self._read_consent(self.folder)
        if not self._waiting:
            return
        # Whatever happens below, as on a full disk, no more is offered before the consent's own pace.
        consent, every_s = self._consent, self._consent.every_s if self._consent else math.inf
        with self._offering:
            taken, self._waiting = self._waiting, deque()
        try:
            if consent:
                every_s = self._keep_all(self.folder, taken, consent)
        finally:
            self._every_s = every_s  # only now, or a first set would miss the calls made during the writing
            self._waiting_bytes = sum(
                array.nbytes for steps in list(self._waiting) for call in steps for array in call
            )
            # With no pause due, a call that is running now is wanted too.
            self.wants_at = self._every_s and time.perf_counter() + self._every_s

    def _read_consent(self, folder: Path) -> None:
        self._checked_at = time.monotonic()
        if (consent := read_consent(folder)) != self._consent:
            self._consent, self._variety = consent, None
            self._every_s = consent.every_s if consent and not consent.is_first_set else 0.0
            self.wants_at = 0.0
        if consent is None:
            self.wants_at = math.inf

    def _keep_all(self, folder: Path, taken: deque[list[Call]], consent: Consent) -> float:
        """The seconds between the offers that follow."""
        self._notice_other_writers(folder, consent)
        had_room = True
        while taken:
            steps = taken.popleft()
            if all(_is_finite(array) for call in steps for array in call):
                had_room = self._keep(folder, steps, consent)
        if not consent.is_first_set:
            return consent.every_s
        running_s = time.perf_counter() - (self._first_offer_s or 0.0)
        thinning_s = max(FASTEST_THINNING_S, THINNING * running_s / consent.count)
        is_recent = time.time() - (folder / CONSENT).stat().st_mtime < THINNING_LASTS_S
        self._is_thinning = not had_room and is_recent and thinning_s < consent.every_s
        if had_room:
            return 0.0
        return thinning_s if self._is_thinning else consent.every_s

    def _keep(self, folder: Path, steps: list[Call], consent: Consent) -> bool:
        """Whether the set had room for it."""
        if (ports := ports_of(steps[0], self.any_shape)) != self._ports:
            self._ports, self._variety = ports, None
            self._notice_other_writers(folder, consent)
        assert self._variety is not None
        look = appearance_of(steps[-1])
        size_bytes = len(steps) * sum(array.nbytes for array in steps[0])
        held_bytes = sum(self._sizes.values())
        has_room = consent.has_room(len(self._variety) + 1, held_bytes + size_bytes)
        slot = self._variety.slot_for(look, is_full=not has_room)
        if slot is None and self._is_thinning:
            slot = self._variety.a_common_slot()
        if slot is None or not consent.has_room(0, held_bytes - self._sizes.get(slot, 0) + size_bytes):
            return False
        path = input_file(folder, slot)
        with replacing(path, 0o600) as file:
            write_calls(file, steps, look, ports)
            if consent.shared:
                _share(file.fileno(), folder)
        status = path.stat()
        self._changed_ns[slot], self._sizes[slot] = status.st_mtime_ns, status.st_size
        self._variety.put(slot, look)
        return has_room

    def _notice_other_writers(self, folder: Path, consent: Consent) -> None:
        """An earlier run of the application, or another one beside it, may have kept inputs too."""
        if self._variety is None:
            self._variety = Variety(consent.count, places_per_scene(consent.count))
            self._changed_ns, self._sizes = {}, {}
        for slot in range(consent.count if self._ports else 0):
            path = input_file(folder, slot)
            changed_ns, self._sizes[slot] = _time_and_size(path)
            if changed_ns != self._changed_ns.get(slot):
                self._changed_ns[slot] = changed_ns
                self._variety.put(slot, read_appearance(path, self._ports, self.any_shape))


def _is_finite(array: NDArray[Any]) -> bool:
    """By its ends, which takes no second array of its size."""
    return array.dtype.kind != "f" or not array.size or bool(np.isfinite([array.min(), array.max()]).all())


def _share(descriptor: int, folder: Path) -> None:
    """The daemon is another user, and reads the file through the folder's group."""
    group = folder.stat().st_gid
    if os.fstat(descriptor).st_gid != group:
        os.fchown(descriptor, -1, group)
    os.fchmod(descriptor, 0o640)


def _time_and_size(path: Path) -> tuple[int | None, int]:
    try:
        status = path.stat()
    except OSError:
        return None, 0
    return status.st_mtime_ns, status.st_size
