"""The ways in which pose and landmark models give their points. A new one is a function, and a row here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.box_layouts.layout import as_table, is_table, is_whole, picture_scale
from edgeq.quality.scores import is_bounded, sigmoid
from edgeq.quality.task import Evidence, Vector

BODY = 17  # COCO's points
LANDMARK_VECTORS = {63: 3, 195: 5, 1404: 3, 1434: 3}  # MediaPipe's hand, body and faces: values a point
SURE = 0.2
LOOKED_AT = 4  # answers


@dataclass(frozen=True)
class PointLayout:
    decode: Callable[[NDArray[Any]], Vector]  # objects × points × (x, y, confidence)
    # Anchors keep their rows, and a tiny change reorders what is sorted.
    objects: Literal["one", "anchors", "sorted"] = "one"


def _with_confidence(points: NDArray[Any], confidence: NDArray[Any] | float) -> Vector:
    return np.dstack([points[..., :2], np.broadcast_to(confidence, points.shape[:2])]).astype(float)


def _people(evidence: Evidence, position: int, asked: bool) -> PointLayout | None:
    """YOLO's: a box, scores and the points in a column for each anchor, or in a row for each find."""
    first = evidence.answers[0][position]
    if not is_table(evidence, position) or min(first.shape[-2:]) < 1:
        return None
    tables = [as_table(answer[position]) for answer in evidence.answers]
    is_final = first.shape[-1] > 6 and all(
        x.shape[1] == first.shape[-1] and is_whole(x[:, 5]) for x in tables
    )
    if not is_final and not 6 < first.shape[-2] < first.shape[-1]:
        return None
    seen = np.vstack([x[x[:, 4] > 0] for x in tables] if is_final else [x.T for x in tables[:LOOKED_AT]])
    if not (columns := _point_columns(seen, evidence, is_final, asked)):
        return None
    start, values = columns

    def decode(output: NDArray[Any]) -> Vector:
        table = as_table(output) if is_final else as_table(output).T
        scores = table[:, 4 : 5 if is_final else start].max(1, keepdims=True)
        points = table[:, start:].reshape(len(table), (table.shape[1] - start) // values, values)
        return _with_confidence(points, scores * points[..., 2] if values == 3 else scores)

    return PointLayout(decode, "sorted" if is_final else "anchors")


def _point_columns(
    seen: NDArray[Any], evidence: Evidence, is_final: bool, asked: bool
) -> tuple[int, int] | None:
    """The column at which the points start, and how many values each has."""
    width, stated = seen.shape[1], evidence.exported.point_shape
    if stated and width - stated[0] * stated[1] >= 5:
        return width - stated[0] * stated[1], stated[1]
    if not is_bounded(seen[:, 4]):
        return None
    # Points lie all over the picture, and the scores or coefficients that may stand there lie near 0.
    is_place = np.median(seen, axis=0) > 0.1 * picture_scale(seen[:, :2], evidence).min()
    start = 5 + int(np.argmax(is_place[5:]))
    # A mask is such a table too, but it does not start with a box and a score.
    has_boxes = not is_whole(seen[:, 4]) if is_final else is_place[:2].all() and not is_place[4]
    for values in (3, 2) if has_boxes else ():
        count, rest = divmod(width - start, values)
        if count < 2 or rest or (values == 3 and not is_bounded(seen[:, start + 2 :: 3])):
            continue
        if np.mean(is_place[start:].reshape(count, values)[:, :2]) > 0.9:
            return start, values
    return (5, 3) if asked and not is_final and width % 3 == 2 else None


def _multipose(evidence: Evidence, position: int, asked: bool) -> PointLayout | None:
    """MoveNet's: a row for each of six people, with the points, a box and a score."""
    stack = evidence.stacks[position]
    if stack.shape[-2:] != (6, 3 * BODY + 5) or not is_bounded(stack[..., -1]):
        return None

    def decode(output: NDArray[Any]) -> Vector:
        table = as_table(output)
        points = table[:, :-5].reshape(-1, BODY, 3)
        return _with_confidence(points, np.minimum(points[..., 2], table[:, -1:]))

    return PointLayout(decode, "sorted")


def _listed(evidence: Evidence, position: int, asked: bool) -> PointLayout | None:
    """A row for each point."""
    stack, shape = evidence.stacks[position], np.squeeze(evidence.answers[0][position]).shape
    if len(shape) != 2 or not (shape == (BODY, 3) or (asked and 2 <= shape[1] <= 5)):
        return None
    has_confidence = shape[1] == 3 and is_bounded(stack[..., 2])

    def decode(output: NDArray[Any]) -> Vector:
        points = output.reshape(1, -1, shape[1])
        return _with_confidence(points, points[..., 2] if has_confidence else 1)

    return PointLayout(decode)


def _landmarks(evidence: Evidence, position: int, asked: bool) -> PointLayout | None:
    """One vector, as MediaPipe gives it. The fourth of a point's five values is its visibility."""
    stack, shape = evidence.stacks[position], np.squeeze(evidence.answers[0][position]).shape
    if len(shape) != 1:
        return None
    is_known = shape[0] in LANDMARK_VECTORS and stack.max() > 2 and np.mean(stack > 0) > 0.6
    if not (is_known or (asked and shape[0] >= 4 and 0 in (shape[0] % 2, shape[0] % 3))):
        return None
    values = LANDMARK_VECTORS.get(shape[0], 3 if shape[0] % 2 else 2)

    def decode(output: NDArray[Any]) -> Vector:
        points = output.reshape(1, -1, values)
        return _with_confidence(points, sigmoid(points[..., 3]) if values == 5 else 1)

    return PointLayout(decode)


def _heatmaps(evidence: Evidence, position: int, asked: bool) -> PointLayout | None:
    stack, shape = evidence.stacks[position], np.squeeze(evidence.answers[0][position]).shape
    if len(shape) != 3 or not (asked or BODY in (shape[0], shape[2])):
        return None
    channels_first = shape[0] == BODY != shape[2] if BODY in shape else shape[0] < shape[2]
    are_logits = stack.min() < -1
    is_sparse = np.mean((sigmoid(stack[0]) if are_logits else stack[0]) > SURE) < 0.05

    def decode(output: NDArray[Any]) -> Vector:
        maps = np.squeeze(output) if channels_first else np.moveaxis(np.squeeze(output), -1, 0)
        maps = (sigmoid(maps) if are_logits else maps).astype(float)
        peaks = maps.max((1, 2))
        # The centre of what is near the peak, so that a tie between two cells does not make a jump.
        near = np.maximum(maps - 0.7 * peaks[:, None, None], 0) + 1e-30
        ys, xs = ((near * index).sum((1, 2)) / near.sum((1, 2)) for index in np.indices(maps.shape[1:]))
        return np.column_stack([xs, ys, peaks])[None]

    return PointLayout(decode) if asked or is_sparse else None


# The first that fits an output has it.
LAYOUTS = (_multipose, _people, _listed, _landmarks, _heatmaps)


def find_point_layout(evidence: Evidence, position: int, asked: bool) -> PointLayout | None:
    task = evidence.exported.task
    if task not in (None, "pose") and not asked:
        return None
    asked = asked or task == "pose" or evidence.is_named(position, "keypoint", "landmark", "heatmap")
    if evidence.stacks[position].dtype.kind != "f" or not (asked or evidence.picture_size):
        return None
    return next(filter(None, (read(evidence, position, asked) for read in LAYOUTS)), None)
