"""When to run the source beside a rung, and what follows from it. Knows no store and no runtime."""

from __future__ import annotations

import enum
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgeq.client.checking.familiar import Familiar
from edgeq.client.checking.trial import LONGEST_TRIAL, LiveTrial, Standard, Standing
from edgeq.client.entry_point import Arrays
from edgeq.runtime.appearance import Figures, colour_axis, figures_of

# All of these count calls, and add up to under 50 from a change of light to a verdict.
MOST_BETWEEN_LOOKS = 30
FIRST_SUSPICION, ENOUGH_SUSPICION = 2, 5  # an unfamiliar input adds one, and a familiar one takes one off
CALLS_WHILE_LOADING = 2
COMPARISONS_A_VERDICT, COMPARISONS_TO_STAND_IN = 4, 16

LOOKING_SHARE = 0.005  # of the calls' time, where the model is slow enough to look more often
BETWEEN_REPEATS = 15  # in a long trial, a scene that was seen is compared only so often
FAMILIAR_CALLS_TO_END = 32
# After a trial that could not tell, the next waits. The wait doubles.
FIRST_REST_CALLS, LONGEST_REST_CALLS = 512, 8192


class Plan(enum.Enum):
    """What a call is to run."""

    RUNG = enum.auto()
    BOTH = enum.auto()  # the rung, and then `compare`
    SOURCE = enum.auto()  # the rung is in doubt on this scene


class Source(Protocol):
    def run(self, inputs: Arrays) -> Arrays: ...

    def real_values(self, outputs: Arrays) -> Arrays: ...


class Checker:
    """One rung's. Ask `plan` before each call. Nothing here raises, and none of it is safe across threads.

    `load_source` gives None where the source cannot be had now. `on_failure` hears of any error.
    """

    def __init__(
        self,
        familiar: Familiar,
        standard: Standard,
        load_source: Callable[[], Source | None],
        on_failure: Callable[[Exception], None],
        call_s: float,
    ) -> None:
        self.source: Source | None = None  # only during a trial
        self.wrong: Standing | None = None  # once set, the rung is to be left for `source`
        self.is_unproven = False  # every input counts as unfamiliar until a trial has passed
        self._is_in_doubt = self._is_distrusted = False
        self._familiar, self._standard = familiar, standard
        self._load_source, self._on_failure, self._call_s = load_source, on_failure, call_s
        self._calls = self._next_call = self._suspicion = self._looks = 0
        self._look_s = float("inf")
        self._rest_calls = FIRST_REST_CALLS
        self._empty = Familiar(neighbours=1)  # in which neither model found anything
        self._unproven, self._excused_until_call = Familiar(), 0
        self._loading: Future[Source | None] | None = None
        self._trial = LiveTrial(standard)
        self._seen: deque[tuple[Figures, bool]] = deque(maxlen=LONGEST_TRIAL)  # and whether it vouches
        self._compared: Figures | None = None
        self._comparisons = self._familiar_calls = self._repeats = 0

    @property
    def source_stands_in(self) -> bool:
        """The rung is probably wrong here, but there are too few scenes to rule it out."""
        return self._is_in_doubt and self._comparisons >= COMPARISONS_TO_STAND_IN

    def distrust(self, source: Source, on_any_input: bool = False) -> None:
        """Start a trial now, in which the source answers unfamiliar inputs until the rung has passed."""
        self.source, self._is_distrusted, self.is_unproven = source, True, on_any_input

    def plan(self, inputs: Arrays) -> Plan:
        self._calls += 1
        if self._calls < self._next_call:
            return Plan.RUNG
        try:
            if self._loading:
                self._finish_loading(self._loading)
            if self.source:
                return self._plan_in_trial(inputs)
            if self._calls >= self._next_call:
                self._look(inputs)
        except Exception as error:
            self._fail(error)
        return Plan.RUNG

    def compare(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        """The answer for the application: the rung's `outputs`, or the source's if the rung is in doubt."""
        source, figures = self.source, self._compared
        assert source and figures is not None
        try:
            wanted = source.run(inputs)
            with np.errstate(all="ignore"):
                # Copies, since the application may alter the arrays that it gets.
                real_wanted, real_got = (
                    source.real_values([x.copy() for x in each]) for each in (wanted, outputs)
                )
                vouches = self._trial.add(
                    inputs, real_wanted, real_got, lambda: source.real_values(source.run(inputs))
                )
                self._seen.append((figures, vouches))
                self._comparisons += 1
                if self._comparisons % COMPARISONS_A_VERDICT == 0:
                    self._judge()
            return wanted if self._is_in_doubt or self._is_distrusted else outputs
        except Exception as error:
            self._fail(error)
            return outputs

    def ask_source(self, inputs: Arrays) -> Arrays | None:
        """For `Plan.SOURCE`. With None, the rung is to answer after all."""
        assert self.source
        try:
            return self.source.run(inputs)
        except Exception as error:
            self._fail(error)
            return None

    def _look(self, inputs: Arrays) -> None:
        began_s = time.perf_counter()
        self._looks += 1
        if self._is_known(inputs, figures_of(inputs)):
            self._suspicion = max(0, self._suspicion - 1)
        else:
            self._suspicion = self._suspicion + 1 if self._suspicion else FIRST_SUSPICION
        if self._suspicion >= ENOUGH_SUSPICION:
            self._start_loading()
        elif not self._suspicion:
            self._look_s = min(self._look_s, time.perf_counter() - began_s)
            between = min(MOST_BETWEEN_LOOKS, 2 + int(self._look_s / (LOOKING_SHARE * self._call_s)))
            # An uneven step, so that cameras which take turns are all looked at.
            self._next_call = self._calls + between - self._looks % 3 // 2

    def _is_known(self, inputs: Arrays, figures: Figures) -> bool:
        if self.is_unproven:
            return False
        if self._familiar.covers(figures):
            return True
        is_resting = self._calls < self._excused_until_call
        if is_resting and (self._empty.covers(figures) or self._unproven.covers(figures)):
            return True
        return _are_pictures(inputs) and self._familiar.is_blank(figures)

    def _start_loading(self) -> None:
        """On a thread, so that a loop with slack does not wait for it."""
        loading: Future[Source | None] = Future()

        def load() -> None:
            try:
                loading.set_result(self._load_source())
            except Exception as error:
                loading.set_exception(error)

        # Not a daemon thread, since a runtime may crash if Python ends in the middle of a load.
        threading.Thread(target=load, name="edgeq source", daemon=False).start()
        self._loading, self._suspicion = loading, 0
        self._next_call = self._calls + 1 + CALLS_WHILE_LOADING

    def _finish_loading(self, loading: Future[Source | None]) -> None:
        self._loading = None
        self.source = loading.result()
        if self.source is None:
            self._next_call = self._calls + FIRST_REST_CALLS

    def _plan_in_trial(self, inputs: Arrays) -> Plan:
        figures = figures_of(inputs)
        if self._is_known(inputs, figures):
            self._familiar_calls += 1
            if self._familiar_calls >= FAMILIAR_CALLS_TO_END:
                self._end_trial()
            return Plan.RUNG
        self._familiar_calls = 0
        if self.source_stands_in and self._repeats < BETWEEN_REPEATS and self._trial.has_seen(inputs):
            self._repeats += 1
            return Plan.SOURCE
        self._compared, self._repeats = figures, 0
        return Plan.BOTH

    def _judge(self) -> None:
        standing = self._trial.standing()
        self._is_in_doubt = standing is not None and standing.is_in_doubt
        if standing is None:
            self._excuse(self._empty, [figures for figures, _ in self._seen])
            self._pass()
        elif standing.is_wrong:
            self.wrong = standing
        elif self._comparisons >= standing.comparisons_to_pass and not self._is_in_doubt:
            for figures, vouches in self._seen:
                if vouches and standing.vouches:
                    self._familiar.add(figures)
                else:
                    self._excuse(self._unproven, [figures])
            self._pass()

    def _pass(self) -> None:
        self.is_unproven = False
        self._end_trial()

    def _excuse(self, kind: Familiar, seen: list[Figures]) -> None:
        """What proved nothing either way is tried again, ever more rarely."""
        for figures in seen:
            kind.add(figures)
        if self._calls >= self._excused_until_call:
            self._excused_until_call = self._calls + self._longer_rest()

    def _longer_rest(self) -> int:
        rest = self._rest_calls
        self._rest_calls = min(LONGEST_REST_CALLS, 2 * rest)
        return rest

    def _end_trial(self) -> None:
        self.source = None
        self._is_in_doubt = self._is_distrusted = False
        self._trial = LiveTrial(self._standard)
        self._seen.clear()
        self._comparisons = self._familiar_calls = self._repeats = 0

    def _fail(self, error: Exception) -> None:
        self._end_trial()
        self._next_call, self._suspicion = self._calls + self._longer_rest(), 0
        self._on_failure(error)


def _are_pictures(inputs: Sequence[NDArray[Any]]) -> bool:
    return all(colour_axis(array.shape) for array in inputs)
