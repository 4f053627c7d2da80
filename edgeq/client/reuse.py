"""Answering from the last input that was run, while the input has not changed enough to matter."""

from __future__ import annotations

import time
import weakref
from dataclasses import dataclass

from edgeq.client.change import Fingerprint, fingerprint
from edgeq.client.entry_point import Arrays, EntryPoint

MAX_AGE_S = 2.0
# A check runs an input that would have been skipped. They start close together, and thin out while they pass.
FEWEST_BETWEEN_CHECKS, MOST_BETWEEN_CHECKS = 4, 32
SAME_ANSWER = 0.98
TIGHTENING, LOOSENING, TIGHTEST = 0.5, 1.25, 0.01
# Where every input differs, comparing is wasted. After so many in a row, most are run unseen.
CHANGES_BEFORE_RESTING, RESTING_CALLS = 128, 6


@dataclass(frozen=True)
class _Answer:
    entry: EntryPoint
    inputs: list[Fingerprint]
    outputs: Arrays
    at_s: float


class Reuse:
    """Call `earlier_answer`. Where that gives None, run the model and call `remember`."""

    def __init__(self, max_age_s: float) -> None:
        # Only an application that reuses pays for the import, and not in the middle of a call.
        from edgeq.quality.tasks import answer_agreement

        self._agreement = answer_agreement
        self._max_age_s = max_age_s
        self._level = 1.0  # the distance up to which an answer is reused
        self._between_checks, self._since_check = FEWEST_BETWEEN_CHECKS, 0
        self._changes_in_a_row = self._resting_calls = 0
        self._last: _Answer | None = None
        self._model: weakref.ref[object] | None = None  # that gave it
        self._running: tuple[EntryPoint, list[Fingerprint]] | None = None
        self._checked_distance: float | None = None

    def forget(self) -> None:
        self._last = None

    def earlier_answer(self, model: object, entry: EntryPoint, inputs: Arrays) -> Arrays | None:
        """`model` is the loaded rung. Another one's answer is never reused."""
        self._running = self._checked_distance = None
        if self._model is None or self._model() is not model:
            self._model, self._last = weakref.ref(model), None
        if self._resting_calls:
            self._resting_calls -= 1
            return None
        prints = [fingerprint(array, port) for array, port in zip(inputs, entry.inputs, strict=True)]
        self._running, last = (entry, prints), self._last
        if last is None or last.entry is not entry:
            return None
        # Against the last input that was run, not the last one seen, so that a slow change adds up.
        distances = [old.distance_to(new) for old, new in zip(last.inputs, prints, strict=True)]
        if not all(distance <= self._level for distance in distances):
            self._count_change()
            return None
        self._changes_in_a_row = 0
        if self._since_check >= self._between_checks or time.monotonic() - last.at_s > self._max_age_s:
            self._checked_distance = max(distances, default=0.0)
            return None
        self._since_check += 1
        return [values.copy() for values in last.outputs]  # the caller may alter them

    def remember(self, outputs: Arrays, metric: str | None) -> None:
        if self._running is None:
            self._last = None
            return
        entry, prints = self._running
        if self._last and self._checked_distance is not None:
            earlier, now = entry.real_values(self._last.outputs), entry.real_values(outputs)
            self._learn(self._checked_distance, self._agreement(metric, earlier, now))
        self._last = _Answer(entry, prints, [values.copy() for values in outputs], time.monotonic())

    def _count_change(self) -> None:
        self._changes_in_a_row += 1
        if self._changes_in_a_row >= CHANGES_BEFORE_RESTING:
            self._resting_calls, self._running = RESTING_CALLS, None

    def _learn(self, distance: float, agreement: float) -> None:
        self._since_check = 0
        if agreement >= SAME_ANSWER:
            self._between_checks = min(MOST_BETWEEN_CHECKS, 2 * self._between_checks)
            self._level = min(1.0, max(TIGHTEST, self._level * LOOSENING))
        else:
            self._between_checks = FEWEST_BETWEEN_CHECKS
            # The same input with another answer is a model that draws at random: no distance is safe.
            self._level = TIGHTENING * distance if distance else -1.0
