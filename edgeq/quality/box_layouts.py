"""The ways in which detectors give their boxes, and how to tell them apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.statistics import median, quantiles
from edgeq.quality.scores import is_bounded, sigmoid
from edgeq.quality.task import Evidence, Outputs

FEWEST_CANDIDATES = 48
BACKGROUND_SCORE = 0.02  # most rows score under this, unless an objectness is still to be multiplied in
IN_PIXELS = 4.0  # a coordinate beyond this is no share of the picture

Candidates = tuple[NDArray[Any], NDArray[Any]]  # rows × (left, top, right, bottom) in 0..1; rows × classes


@dataclass(frozen=True)
class Layout:
    positions: tuple[int, ...]
    decode: Callable[[Outputs], Candidates]
    is_final: bool = False  # overlapping boxes are already suppressed, and the rest sorted
    has_places: bool = True  # False where boxes are relative to anchors that the file does not hold
    coordinates: tuple[int, int] = (0, -1)  # the output and the axis whose first four values are a box
    may_be_transposed: bool = False  # nothing but labels tells x from y


def _table(output: NDArray[Any]) -> NDArray[Any]:
    return output.reshape(-1, output.shape[-1])


def _corners(centres: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def _picture_scale(coordinates: NDArray[Any], evidence: Evidence) -> NDArray[Any]:
    if quantiles(coordinates, 0.9)[0] < IN_PIXELS:
        return np.ones(4)
    height, width = evidence.picture_size or (coordinates.max(),) * 2
    return np.array([width, height] * 2, float)


def _one_hot(classes: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
    numbers = classes.astype(int).clip(0, 4095)
    return np.asarray((numbers[:, None] == np.arange(numbers.max(initial=0) + 1)) * scores[:, None])


def _is_whole(values: NDArray[Any]) -> bool:
    return bool(np.all(values == np.rint(values)))


def _post_processed(evidence: Evidence, asked: bool) -> Layout | None:
    """TFLite's operator gives boxes as top, left, bottom, right; classes; scores; and a count."""
    first = evidence.answers[0][:4]
    boxes = [n for n, x in enumerate(first) if x.ndim == 3 and x.shape[-1] == 4]
    counts = [n for n, x in enumerate(first) if x.shape == (1,)]
    lists = [n for n, x in enumerate(first) if boxes and x.shape == first[boxes[0]].shape[:2]]
    if not (len(boxes) == len(counts) == 1 and len(lists) == 2):
        return None
    classes, scores = sorted(lists, key=lambda n: not _is_whole(evidence.stacks[n]))

    def decode(outputs: Outputs) -> Candidates:
        count = int(outputs[counts[0]][0])
        found = _one_hot(outputs[classes][0, :count], outputs[scores][0, :count])
        return outputs[boxes[0]][0, :count][:, [1, 0, 3, 2]], found

    # The operator's inputs may follow as further outputs, for the search to measure.
    return Layout(tuple(range(len(evidence.answers[0]))), decode, is_final=True)


def _rows(evidence: Evidence, asked: bool) -> Layout | None:
    """YOLOv5 gives a row for each anchor, with an objectness. YOLOv8 gives a column, with none."""
    for position, first in enumerate(evidence.answers[0]):
        if first.ndim not in (2, 3) or first.size != np.prod(first.shape[-2:]) or min(first.shape[-2:]) < 5:
            continue
        for by_column in sorted((False, True), key=lambda flag: flag != (first.shape[-2] < first.shape[-1])):
            tables = [
                _table(x[position]).T if by_column else _table(x[position]) for x in evidence.answers[:4]
            ]
            if len(tables[0]) < (2 if asked else FEWEST_CANDIDATES) or len({x.shape[1] for x in tables}) > 1:
                continue
            if layout := _row_layout(np.vstack(tables), evidence, position, by_column, asked):
                return layout
    return None


def _row_layout(
    rows: NDArray[Any], evidence: Evidence, position: int, by_column: bool, asked: bool
) -> Layout | None:
    is_score = (rows[:, 4:].min(0) >= -0.01) & (rows[:, 4:].max(0) <= 1.01)
    end = 4 + int(np.argmin(np.append(is_score, False)))  # a mask's coefficients may follow the scores
    if (
        end == 4
        or np.mean(rows[:, :4] >= 0) < 0.9
        or not (asked or evidence.picture_size or not evidence.inputs)
    ):
        return None
    scale = _picture_scale(rows[:, :2], evidence)
    is_final = rows.shape[1] == 6 and _is_whole(rows[:, 5]) and np.all(rows[:, 2:4] >= rows[:, :2])
    has_objectness = not by_column and end > 5 and median(rows[:, 5:end].max(1)) > BACKGROUND_SCORE
    best = rows[:, 4] if has_objectness or is_final else rows[:, 4:end].max(1)
    covers_picture = np.all(np.ptp(rows[:, :2], axis=0) > 0.5 * scale[:2])
    if not (asked or (covers_picture and (is_final or median(best) < 0.25))):
        return None

    def decode(outputs: Outputs) -> Candidates:
        table = _table(outputs[position]).T if by_column else _table(outputs[position])
        if is_final:  # YOLOv10 and later: corners, a score and a class
            return table[:, :4] / scale, _one_hot(table[:, 5], table[:, 4])
        scores = table[:, 4:5] * table[:, 5:end] if has_objectness else table[:, 4:end]
        return _corners(table[:, :2], table[:, 2:4]) / scale, scores

    return Layout((position,), decode, bool(is_final), coordinates=(position, -2 if by_column else -1))


def _separate(evidence: Evidence, asked: bool) -> Layout | None:
    """One output of boxes and one of scores, each with a row for every anchor."""
    first, fewest = evidence.answers[0], 2 if asked else FEWEST_CANDIDATES
    tables = [n for n, x in enumerate(first) if x.ndim >= 2 and x.dtype.kind == "f"]
    for boxes in sorted(tables, key=lambda n: (first[n].shape[-1] != 4, -first[n].shape[-1])):
        count, width = _table(first[boxes]).shape
        for scores in (n for n in tables if n != boxes):
            has_rows = first[scores].size == count or len(_table(first[scores])) == count
            # MediaPipe's detectors put a few points after each box, and have one class.
            is_plausible = width == 4 or (4 < width <= 20 and first[scores].size == count)
            if (
                count >= fewest
                and has_rows
                and is_plausible
                and (asked or evidence.picture_size or not evidence.inputs)
            ):
                return _separate_layout(evidence, boxes, scores, count)
    return None


def _separate_layout(evidence: Evidence, boxes: int, scores: int, count: int) -> Layout:
    rows = np.vstack([_table(answer[boxes])[:, :4] for answer in evidence.answers[:4]])
    seen = evidence.answers[0][scores].reshape(count, -1)
    are_logits = not is_bounded(evidence.stacks[scores])
    has_background = seen.shape[1] > 1 and np.mean(seen.argmax(1) == 0) > 0.9 and median(seen[:, 0]) > 0.5
    # An offset from an anchor is also less than the size after it, but is negative about half the time.
    are_corners = np.mean(rows[:, 2:] >= rows[:, :2]) > 0.98 and np.mean(rows[:, :2] >= 0) > 0.75
    has_places = bool(are_corners or np.mean(rows >= 0) > 0.98)
    has_sizes = np.mean(rows[:, 2:] > 0) > 0.9
    scale = _picture_scale(rows[:, :2], evidence)

    def decode(outputs: Outputs) -> Candidates:
        table = _table(outputs[boxes])[:, :4]
        found = outputs[scores].reshape(len(table), -1)[:, int(has_background) :]
        found = sigmoid(found) if are_logits else found
        if has_places:
            return (table if are_corners else _corners(table[:, :2], table[:, 2:])) / scale, found
        if not has_sizes:  # SSD's encoding, in units of the anchor
            table = np.hstack([table[:, :2] / 10, np.exp(table[:, 2:].clip(-20, 20) / 5)])
        # Each anchor gets a place of its own, far from the others.
        return _corners(table[:, :2] + 1e4 * np.arange(len(table))[:, None], table[:, 2:]), found

    return Layout(
        (boxes, scores), decode, has_places=has_places, coordinates=(boxes, -1), may_be_transposed=has_places
    )


def find_layout(evidence: Evidence, asked: bool) -> Layout | None:
    layouts = (recognise(evidence, asked) for recognise in (_post_processed, _separate, _rows))
    return next(filter(None, layouts), None)
