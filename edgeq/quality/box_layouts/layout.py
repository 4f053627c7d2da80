"""One way to read a detector's outputs, and the geometry that the layouts share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.statistics import quantiles
from edgeq.quality.average_precision import Table, overlaps
from edgeq.quality.task import Evidence, Outputs

LEAST_SCORE, MOST_CANDIDATES, MOST_DETECTIONS, SAME_OBJECT_IOU = 0.005, 600, 100, 0.5
IN_PIXELS = 4.0  # a coordinate beyond this is no share of the picture

Candidates = tuple[NDArray[Any], NDArray[Any]]  # rows × (left, top, right, bottom) in 0..1; rows × classes
Decode = Callable[[Outputs], Candidates]


@dataclass(frozen=True)
class Layout:
    name: str  # completes "The outputs are read as"
    positions: tuple[int, ...]
    decode: Decode
    class_count: int | None = None  # a model that picks each box's class does not tell
    is_final: bool = False  # no box repeats another, and a tiny change reorders them
    before_sorting: Decode | None = None  # the candidates that final boxes were picked from
    has_places: bool = True  # False where boxes are relative to anchors that the file does not hold
    coordinates: tuple[int, int] | None = None  # the output and the axis whose first four values are a box
    may_be_transposed: bool = False  # nothing but labels tells x from y
    is_doubtful: bool = False  # the next reading fits the values too

    def detections(self, outputs: Outputs, least_score: float = LEAST_SCORE) -> Table:
        """Rows of left, top, right, bottom (0..1), class and score, by falling score."""
        boxes, scores = self.decode(outputs)
        rows = np.flatnonzero((scores > least_score).any(1))  # several times as fast as every row's maximum
        boxes, scores = boxes[rows], scores[rows]
        best = scores.max(1, initial=0)
        rows = np.argsort(-best, kind="stable")[:MOST_CANDIDATES]
        rows = rows[best[rows] > least_score]  # which one with a NaN is not
        classes = scores[rows].argmax(1) if len(rows) else rows
        found = np.column_stack([boxes[rows], classes, best[rows]]).astype(float)
        return found[:MOST_DETECTIONS] if self.is_final else _suppressed(found)

    def transposed(self) -> Layout:
        def decode(outputs: Outputs) -> Candidates:
            boxes, scores = self.decode(outputs)
            return boxes[:, [1, 0, 3, 2]], scores

        return replace(self, decode=decode)


def _suppressed(found: Table) -> Table:
    """Without the boxes that overlap a better one of their class."""
    kept: list[Table] = []
    while len(found) and len(kept) < MOST_DETECTIONS:
        kept.append(found[0])
        found = found[1:][
            (overlaps(found[:1], found[1:])[0] <= SAME_OBJECT_IOU) | (found[1:, 4] != found[0, 4])
        ]
    return np.array(kept).reshape(-1, 6)


def as_table(output: NDArray[Any]) -> Table:
    return output.reshape(-1, output.shape[-1])


def is_table(evidence: Evidence, position: int) -> bool:
    """Whether an output is one table of real numbers, with the same columns in every answer."""
    outputs = [answer[position] for answer in evidence.answers]
    return all(
        x.ndim >= 2 and x.dtype.kind == "f" and x.size == np.prod(x.shape[-2:]) and x.shape[-1] > 0
        for x in outputs
    )


def is_whole(values: NDArray[Any]) -> bool:
    return bool(np.all(values == np.rint(values)))


def corners(centres: Table, angles: NDArray[Any] | None = None) -> Table:
    """From rows that start with a centre and a size. A rotated box gives the upright one around it."""
    sizes = centres[:, 2:4]
    if angles is not None:
        sizes = sizes * np.abs(np.cos(angles))[:, None] + sizes[:, ::-1] * np.abs(np.sin(angles))[:, None]
    return np.hstack([centres[:, :2] - sizes / 2, centres[:, :2] + sizes / 2])


def from_anchors(codes: Table, scales: NDArray[Any]) -> Table:
    """The centres and sizes that SSD's encoding stands for, in units of each one's anchor."""
    return np.hstack([codes[:, :2] / scales[:2], np.exp(codes[:, 2:4].clip(-20, 20) / scales[2:])])


def picture_scale(coordinates: NDArray[Any], evidence: Evidence) -> NDArray[Any]:
    """What a box is divided by, to lie in 0..1."""
    if not coordinates.size or quantiles(coordinates, 0.9)[0] < IN_PIXELS:
        return np.ones(4)
    height, width = evidence.picture_size or (1, 1)
    if min(height, width) == 1:  # a side is free, and no sample has set it
        height = width = coordinates.max()
    return np.array([width, height] * 2, float)
