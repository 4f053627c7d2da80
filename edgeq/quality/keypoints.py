"""Pose and landmark models: the object keypoint similarity (OKS) of their points with the source's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.scores import is_bounded, sigmoid
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
OTHER_SIGMA = 0.035  # for hands and faces, as COCO-WholeBody has them on average
BODY = len(COCO_SIGMAS)
LANDMARK_VECTORS = {63: 3, 195: 5, 1404: 3, 1434: 3}  # MediaPipe's hand, body and faces: values a point
SURE, MOST_PEOPLE = 0.2, 8

Decode = Callable[[NDArray[Any], NDArray[np.intp] | None], tuple[Vector, NDArray[np.intp] | None]]
Expected = tuple[Vector, NDArray[np.intp] | None]  # objects × points × (x, y, confidence), and their rows


def _listed(values_a_point: int, has_confidence: bool) -> Decode:
    def decode(output: NDArray[Any], rows: NDArray[np.intp] | None) -> Expected:
        points = output.reshape(1, -1, values_a_point).astype(float)
        confidence = points[..., 2] if has_confidence else np.ones(points.shape[:2])
        return np.dstack([points[..., :2], confidence]), None

    return decode


def _heatmaps(channels_first: bool, are_logits: bool) -> Decode:
    def decode(output: NDArray[Any], rows: NDArray[np.intp] | None) -> Expected:
        maps = np.squeeze(output) if channels_first else np.moveaxis(np.squeeze(output), -1, 0)
        maps = (sigmoid(maps) if are_logits else maps).astype(float)
        peaks = maps.max((1, 2))
        # The centre of what is near the peak, so that a tie between two cells does not make a jump.
        near = np.maximum(maps - 0.7 * peaks[:, None, None], 0) + 1e-30
        ys, xs = ((near * index).sum((1, 2)) / near.sum((1, 2)) for index in np.indices(maps.shape[1:]))
        return np.column_stack([xs, ys, peaks])[None], None

    return decode


def _people(output: NDArray[Any], rows: NDArray[np.intp] | None) -> Expected:
    """YOLO's pose layout: a box, a score and the points, in a column for each anchor."""
    table = np.squeeze(output).T.astype(float)
    rows = np.argsort(-table[:, 4])[:MOST_PEOPLE] if rows is None else rows
    points = table[rows, 5:].reshape(len(rows), -1, 3)
    return points * np.column_stack([np.ones((len(rows), 2)), table[rows, 4]])[:, None], rows


def _layout(evidence: Evidence, position: int, asked: bool) -> Decode | None:
    stack, shape = evidence.stacks[position], np.squeeze(evidence.answers[0][position]).shape
    asked = asked or evidence.is_named(position, "keypoint", "landmark", "heatmap")
    if stack.dtype.kind != "f" or not (asked or evidence.picture_size):
        return None
    if (
        len(shape) == 2
        and shape[0] < shape[1]
        and (shape[0] == 5 + 3 * BODY or (asked and shape[0] % 3 == 2))
    ):
        return _people
    if len(shape) == 2 and (shape == (BODY, 3) or (asked and 2 <= shape[1] <= 5)):
        return _listed(shape[1], shape[1] == 3 and is_bounded(stack[..., 2]))
    if len(shape) == 1 and (shape[0] in LANDMARK_VECTORS and stack.max() > 2 and np.mean(stack > 0) > 0.6):
        return _listed(LANDMARK_VECTORS[shape[0]], False)
    if len(shape) == 1 and asked and shape[0] >= 4 and 0 in (shape[0] % 2, shape[0] % 3):
        return _listed(LANDMARK_VECTORS.get(shape[0], 3 if shape[0] % 2 else 2), False)
    if len(shape) == 3 and (asked or BODY in (shape[0], shape[2])):
        channels_first = shape[0] == BODY != shape[2] if BODY in shape else shape[0] < shape[2]
        are_logits = stack.min() < -1
        is_sparse = np.mean((sigmoid(stack[0]) if are_logits else stack[0]) > SURE) < 0.05
        return _heatmaps(channels_first, are_logits) if asked or is_sparse else None
    return None


class Keypoints(Task):
    name, metric, metric_text = "keypoints", "oks", "the OKS of its points with the source's"

    def __init__(self, position: int, decode: Decode) -> None:
        super().__init__([position])
        self._decode = decode

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        for position in range(len(evidence.answers[0])):
            if decode := _layout(evidence, position, asked):
                task = cls(position, decode)
                surest = max(task.expect(answer, None, 0)[0][..., 2].max() for answer in evidence.answers)
                task.is_idle = surest < SURE
                return task
        return None

    def expect(self, outputs: Outputs, label: Any, seed: int) -> Expected:
        return self._decode(outputs[self.positions[0]], None)

    def compare(self, expected: Expected, outputs: Outputs) -> tuple[float, float]:
        """The similarity lost, and how sure the source is of this sample's points."""
        wanted, got = expected[0], self._decode(outputs[self.positions[0]], expected[1])[0]
        sigmas = COCO_SIGMAS if wanted.shape[1] == BODY else np.array(OTHER_SIGMA)
        # COCO's area is that of the body, which fills about half of the box around its points.
        sides = np.ptp(wanted[..., :2], axis=1)
        areas = np.maximum(sides.prod(1) / 2, np.square(sides).sum(1) / 16)[:, None] + 1e-12
        similarity = np.exp(-np.square(got - wanted)[..., :2].sum(2) / (2 * areas * (2 * sigmas) ** 2))
        # A point whose confidence has gone would not be shown.
        similarity *= 1 - np.square(np.sqrt(wanted[..., 2].clip(0, 1)) - np.sqrt(got[..., 2].clip(0, 1)))
        weights = np.square(wanted[..., 2].clip(1e-3, 1))
        return float(1 - np.average(similarity, weights=weights)), float(weights.mean())

    def score(self, rows: Sequence[tuple[float, float]], weights: Vector) -> Score:
        losses, sureness = np.array(rows).T
        loss, margin = mean_with_margin(losses, weights * sureness)
        return Score.within(1 - loss, margin, loss)

    def noise(self, expected: Expected, outputs: Outputs) -> float:
        return self.compare(expected, outputs)[0]
