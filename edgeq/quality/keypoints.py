"""Pose and landmark models: the object keypoint similarity (OKS) of their points with the source's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.point_layouts import BODY, SURE, PointLayout, find_point_layout
from edgeq.quality.scores import is_bounded, sigmoid
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
OTHER_SIGMA = 0.035  # for hands and faces, as COCO-WholeBody has them on average
SHOWN = 0.5  # programs show a point from this confidence, and MediaPipe an object from this flag
ABSENT = 1e-3  # the confidence at which an absent point weighs
MOST_PEOPLE, FEWEST_SAMPLES = 8, 2


class ExpectedPoints(NamedTuple):
    points: Vector  # objects × points × (x, y, confidence)
    rows: NDArray[np.intp]  # of those objects
    companions: list[NDArray[Any]]


def _presence_flag(evidence: Evidence) -> int | None:
    """The output that says whether anything is there. MediaPipe puts it before the one for handedness."""
    singles = (n for n, x in enumerate(evidence.stacks) if x[0].size == 1 and x.dtype.kind == "f")
    return next((n for n in singles if not evidence.is_named(n, "handedness", "left", "right")), None)


class Keypoints(Task):
    name, metric, metric_text = "keypoints", "oks", "the OKS of its points with the source's"
    takes_any_length = takes_empty = True

    def __init__(self, evidence: Evidence, position: int, layout: PointLayout) -> None:
        super().__init__([position])
        self._layout = layout
        self._flag = _presence_flag(evidence) if layout.objects == "one" else None
        self._flag_is_logit = self._flag is not None and not is_bounded(evidence.stacks[self._flag])
        self._least = SURE if self._flag is None else SHOWN
        # Such as handedness and the points in metres, which mean as little where nothing is there.
        self._companions: list[int] = []
        if self._flag is not None:
            vectors = (n for n, x in enumerate(evidence.answers[0]) if np.squeeze(x).ndim <= 1)
            self._companions = [n for n in vectors if n not in (position, self._flag)]
            self.positions = (position, self._flag, *self._companions)
            self.sorted_positions = (position, *self._companions)
        elif layout.objects == "sorted":
            self.sorted_positions = (position,)

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        for position in range(len(evidence.answers[0])):
            if layout := find_point_layout(evidence, position, asked):
                task = cls(evidence, position, layout)
                finds = sum(task._points(answer)[..., 2].max() >= task._least for answer in evidence.answers)
                task.is_idle = bool(finds < min(FEWEST_SAMPLES, len(evidence.answers)))
                return task
        return None

    def _points(self, outputs: Outputs) -> Vector:
        points = self._layout.decode(outputs[self.positions[0]])
        if self._flag is not None:
            flag = sigmoid(outputs[self._flag]) if self._flag_is_logit else outputs[self._flag]
            points[..., 2] = np.minimum(points[..., 2], flag.item())
        points[..., 2] = points[..., 2].clip(0, 1)
        return points if len(points) else np.zeros((1, *points.shape[1:]))

    def expect(self, outputs: Outputs, label: Any, seed: int) -> ExpectedPoints:
        points = self._points(outputs)
        rows = np.argsort(-points[..., 2].max(1), kind="stable")[:MOST_PEOPLE]
        return ExpectedPoints(points[rows], rows, [outputs[n] for n in self._companions])

    def _counterparts(self, expected: ExpectedPoints, outputs: Outputs) -> Vector:
        points = self._points(outputs)
        if self._layout.objects != "sorted":
            return points[expected.rows]
        points = points[: 2 * MOST_PEOPLE]
        distances = np.abs(expected.points[:, None] - points).sum((2, 3))
        return np.asarray(points[distances.argmin(1)])

    def compare(self, expected: ExpectedPoints, outputs: Outputs) -> tuple[float, float]:
        """The similarity lost, and how sure the source is of this sample's points."""
        wanted, got = expected.points, self._counterparts(expected, outputs)
        is_there = wanted[..., 2] >= self._least
        similarity = np.where(is_there, _similarity(wanted, got), 1)
        # A point whose confidence has gone would not be shown, and one that has gained it would be.
        similarity *= 1 - np.square(np.sqrt(wanted[..., 2]) - np.sqrt(got[..., 2]))
        invented = np.where(got[..., 2] >= SHOWN, got[..., 2], ABSENT)
        weights = np.square(np.where(is_there, wanted[..., 2], invented))
        losses = [float(1 - np.average(similarity, weights=weights))]
        if is_there.any():
            losses += map(_change, expected.companions, (outputs[n] for n in self._companions))
        return max(losses), float(weights.mean())

    def score(self, rows: Sequence[tuple[float, float]], weights: Vector) -> Score:
        losses, sureness = np.array(rows).T
        loss, margin = mean_with_margin(losses, weights * sureness)
        return Score.within(1 - loss, margin, loss)

    def noise(self, expected: ExpectedPoints, outputs: Outputs) -> float:
        return self.compare(expected, outputs)[0]


def _similarity(wanted: Vector, got: Vector) -> Vector:
    sigmas = COCO_SIGMAS if wanted.shape[1] == BODY else np.array(OTHER_SIGMA)
    # COCO's area is that of the body, which fills about half of the box around its points.
    sides = np.ptp(wanted[..., :2], axis=1)
    areas = np.maximum(sides.prod(1) / 2, np.square(sides).sum(1) / 16)[:, None] + 1e-12
    return np.asarray(np.exp(-np.square(got - wanted)[..., :2].sum(2) / (2 * areas * (2 * sigmas) ** 2)))


def _change(wanted: NDArray[Any], got: NDArray[Any]) -> float:
    """The relative error. A single value is a probability, whose scale is 1."""
    scale = max(float(np.linalg.norm(wanted)), 1.0 if wanted.size == 1 else 1e-12)
    return min(float(np.linalg.norm(got - wanted)) / scale, 1.0)
