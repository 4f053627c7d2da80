"""Weighing a rung's answers against its source's, scene by scene."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edgeq.runtime.appearance import glimpse, is_measurement

if TYPE_CHECKING:
    from edgeq.quality.task import Outputs, Task

SAME_INPUT = 0.5  # the most that a scene's inputs differ, as a share of their contrast
SAME_ANSWER = 0.7  # the least quality that the source's answers to one scene keep of each other
ROWS_A_SCENE = 8
# A divergence is counted in multiples of the card's: what the rung did on its samples.
LEAST_DIVERGENCE = 1e-3
AS_USUAL, WORSE, FAR_WORSE = 2.0, 5.0, 10.0
HEAVY_DIVERGENCE = 0.25  # a rung that was poor on its samples need not become five times as poor
# What rules a rung out on a single scene: one of these multiples, the first with under half the quality.
BROKEN, BEYOND_DOUBT, BROKEN_QUALITY = 20.0, 80.0, 0.5
LUCK = 0.5  # the quality that one unlucky scene can cost a good rung
FEW_SCENES, SEVERAL_SCENES, SCENES_BEYOND_LUCK = 3, 8, 96
BRIEFEST_TRIAL, BRIEF_TRIAL, FULL_TRIAL, LONGEST_TRIAL = 4, 16, 32, 128  # comparisons
REPEATS_TO_TRUST = 16  # of poor answers that the source is asked again, before it counts as repeatable


@dataclass(frozen=True)
class Standard:
    """What a rung is held to."""

    floor: float
    target: float  # applies only where the rung is far worse than on its samples
    divergence: float  # on its samples
    tasks_for: Callable[[Outputs], Sequence[Task]]  # those that judge this answer of the source's


@dataclass(frozen=True)
class Standing:
    """How the rung has done so far, with each scene counted once."""

    standard: Standard
    quality: float
    divergence_ratio: float
    scenes: int
    far_worse_scenes: int

    @property
    def needed(self) -> float:
        floor, target = self.standard.floor, self.standard.target
        return max(floor, target) if self.divergence_ratio > FAR_WORSE else floor

    @property
    def is_wrong(self) -> bool:
        """Beyond bad luck."""
        if self._is_under_floor_by(self._luck):
            return True
        if self.divergence_ratio <= FAR_WORSE or self.quality >= self.needed:
            return False
        is_widespread = self.scenes >= SEVERAL_SCENES and self.far_worse_scenes >= FEW_SCENES
        is_broken = self.divergence_ratio > BROKEN and self.quality < BROKEN_QUALITY
        is_plain = is_broken or self.divergence_ratio > BEYOND_DOUBT
        # Among many scenes, one that is far off may be the only such one.
        return is_widespread or (is_plain and 2 * self.far_worse_scenes > self.scenes) or not self._luck

    @property
    def is_in_doubt(self) -> bool:
        """Probably wrong."""
        is_far_worse = self.divergence_ratio > FAR_WORSE and self.quality < self.needed
        return is_far_worse or self._is_under_floor_by(self._luck / 2)

    @property
    def is_clean(self) -> bool:
        return self.divergence_ratio <= FAR_WORSE and not self._is_under_floor_by(0.0)

    @property
    def comparisons_to_pass(self) -> int:
        """Heavy errors may be rare, so the further a rung diverges, the longer it is watched."""
        if self.divergence_ratio <= AS_USUAL:
            return BRIEFEST_TRIAL if self.scenes < FEW_SCENES else BRIEF_TRIAL
        return FULL_TRIAL if self.is_clean or self.scenes < FEW_SCENES else LONGEST_TRIAL

    @property
    def vouches(self) -> bool:
        """Whether a pass says anything of other scenes."""
        return self.is_clean or self.scenes >= SEVERAL_SCENES

    @property
    def _luck(self) -> float:
        return LUCK / math.sqrt(self.scenes) if self.scenes < SCENES_BEYOND_LUCK else 0.0

    def _is_under_floor_by(self, margin: float) -> bool:
        """With little more divergence than on the card, a low quality comes from near ties."""
        is_heavy = self.divergence_ratio * self.standard.divergence > HEAVY_DIVERGENCE
        is_worse = self.divergence_ratio > (AS_USUAL if is_heavy else WORSE)
        return is_worse and self.scenes >= FEW_SCENES and self.quality + margin < self.standard.floor


Row = list[Any] | None  # one part for each task; None for an answer of another shape, or not finite


@dataclass
class _Scene:
    glimpses: list[NDArray[np.float64]]
    expected: list[Any]  # of the source's first answer
    shapes: list[tuple[int, ...]]
    rows: deque[Row] = field(default_factory=lambda: deque(maxlen=ROWS_A_SCENE))
    is_far_worse: bool = False


class LiveTrial:
    """Keeps a few figures of each answer, and a few hundred values of each scene."""

    def __init__(self, standard: Standard) -> None:
        self._standard = standard
        self._usual_divergence = max(standard.divergence, LEAST_DIVERGENCE)
        self._tasks: Sequence[Task] = ()
        self._scenes: list[_Scene] = []
        self._answers = self._repeats = 0
        self._own_divergence = 0.0  # the most by which the source has differed from itself

    def has_seen(self, inputs: Sequence[NDArray[Any]]) -> bool:
        glimpses = _glimpses(inputs)
        return any(_are_alike(scene.glimpses, glimpses) for scene in self._scenes)

    def add(
        self,
        inputs: Sequence[NDArray[Any]],
        wanted: Outputs,
        got: Outputs,
        ask_again: Callable[[], Outputs] | None = None,
    ) -> bool:
        """Whether this answer vouches for the rung. It does not where neither model found anything.

        `ask_again` gives another answer of the source's to the same inputs.
        """
        if not _are_finite(wanted):
            return False
        tasks = self._standard.tasks_for(wanted)
        if not tasks or not all(task.has_values_in(wanted) for task in self._tasks or tasks):
            return False
        is_idle = _shapes(wanted) == _shapes(got) and _are_finite(got) and tasks[0].is_idle
        # Once one answer counts, all do. Otherwise only the empty scenes that went wrong would.
        if is_idle and not self._tasks and tasks[0].agreement(got, wanted) >= self._standard.floor:
            return False
        self._tasks = self._tasks or tasks
        self._answers += 1
        expected = [task.expect_on(inputs, wanted, None, self._answers) for task in self._tasks]
        row = self._row_if_comparable(expected, wanted, got)
        is_suspect = self._repeats < REPEATS_TO_TRUST and self._score([row], [1.0])[1] > AS_USUAL
        if ask_again and (is_suspect or self._own_divergence):
            self._compare_with_itself(expected, wanted, ask_again())
        scene = self._scene_of(_glimpses(inputs), wanted, expected)
        scene.rows.append(row)
        quality, ratio = self._score([row], [1.0])
        scene.is_far_worse = ratio > FAR_WORSE
        return not is_idle and (quality >= self._standard.floor or ratio <= WORSE)

    def standing(self) -> Standing | None:
        if not self._scenes:
            return None
        rows = [row for scene in self._scenes for row in scene.rows]
        weights = [1 / len(scene.rows) for scene in self._scenes for _ in scene.rows]
        quality, ratio = self._score(rows, weights)
        far_worse = sum(scene.is_far_worse for scene in self._scenes)
        return Standing(self._standard, quality, ratio, len(self._scenes), far_worse)

    def _compare_with_itself(self, expected: list[Any], wanted: Outputs, again: Outputs) -> None:
        """A model that draws at random is held only to its source's own spread."""
        self._repeats += 1
        if all(map(np.array_equal, wanted, again)):
            return
        if (row := self._row_if_comparable(expected, wanted, again)) is None:
            self._own_divergence = math.inf
            return
        scores = (task.score([part], np.ones(1)) for task, part in zip(self._tasks, row, strict=True))
        self._own_divergence = max(self._own_divergence, *(score.divergence for score in scores))

    def _row_if_comparable(self, expected: list[Any], wanted: Outputs, got: Outputs) -> Row:
        from edgeq.quality.task import (
            reshaped_outputs,
        )  # loaded with the source, off the application's thread

        if reshaped_outputs(self._tasks, _shapes(wanted), got) or not _are_finite(got):
            return None
        return self._row(expected, got)

    def _row(self, expected: list[Any], outputs: Outputs) -> Row:
        return [task.compare(part, outputs) for task, part in zip(self._tasks, expected, strict=True)]

    def _score(self, rows: list[Row], weights: list[float]) -> tuple[float, float]:
        """The quality, and the divergence as a multiple of the usual."""
        parts = [row for row in rows if row is not None]
        # Where the source's own answers cannot be compared, the rung's cannot be held against it.
        unlike_ratio = 0.0 if self._own_divergence == math.inf else math.inf
        if not parts:
            return 0.0, unlike_ratio
        own_weights = np.array([weight for row, weight in zip(rows, weights, strict=True) if row is not None])
        columns = zip(self._tasks, zip(*parts, strict=True), strict=True)
        scores = [task.score(column, own_weights) for task, column in columns]
        quality = min(1.0, max(0.0, min(score.value for score in scores)))
        if len(parts) < len(rows):
            return quality * float(own_weights.sum()) / sum(weights), unlike_ratio
        # A few repeats may all have come out close by chance.
        spread = self._own_divergence * (1 + REPEATS_TO_TRUST / max(self._repeats, 1))
        return quality, max(score.divergence for score in scores) / max(self._usual_divergence, spread)

    def _scene_of(self, glimpses: list[NDArray[np.float64]], wanted: Outputs, expected: list[Any]) -> _Scene:
        """Inputs that look alike are still two scenes if the source tells them apart."""
        for scene in reversed(self._scenes):
            if scene.shapes != _shapes(wanted) or not _are_alike(scene.glimpses, glimpses):
                continue
            if self._score([self._row(scene.expected, wanted)], [1.0])[0] >= SAME_ANSWER:
                return scene
        self._scenes.append(_Scene(glimpses, expected, _shapes(wanted)))
        return self._scenes[-1]


def _shapes(arrays: Outputs) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays]


def _are_finite(outputs: Outputs) -> bool:
    return all(np.isfinite(values).all() for values in outputs)


def _glimpses(inputs: Sequence[NDArray[Any]]) -> list[NDArray[np.float64]]:
    return [glimpse(array) for array in inputs if is_measurement(array)]


def _are_alike(ours: list[NDArray[np.float64]], theirs: list[NDArray[np.float64]]) -> bool:
    return len(ours) == len(theirs) and all(
        one.shape == other.shape and np.std(one - other) <= SAME_INPUT * max(one.std(), other.std())
        for one, other in zip(ours, theirs, strict=True)
    )
