"""Detectors that pick their own boxes, and give each one a score and a class number."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.average_precision import Table
from edgeq.quality.box_layouts.layout import (
    Candidates,
    Layout,
    as_table,
    corners,
    from_anchors,
    is_table,
    is_whole,
    picture_scale,
)
from edgeq.quality.scores import is_bounded
from edgeq.quality.task import Evidence, Outputs

MOST_CLASSES = 4096
MOSTLY = 0.8  # of the boxes: an unsure one may be inside out, or lie beyond the picture
CORNERS, CENTRES = "final boxes by their corners", "final boxes by their centres and sizes"

Pick = Callable[[Outputs], Table]  # rows of a box, a score and a class, and whatever follows those


class Columns(NamedTuple):
    box: int  # the first of four
    score: int
    label: int
    width: int | None  # None where a mask's coefficients, a pose's points or an angle may follow


ROW_ORDERS = (
    Columns(0, 4, 5, None),  # Ultralytics, YOLOv10
    Columns(1, 5, 6, 7),  # YOLO-NAS. A row of 7 starts with its picture's number
    Columns(1, 6, 5, 7),  # YOLOv7
    Columns(2, 1, 0, 6),  # PaddleDetection
)


def rows(evidence: Evidence, asked: bool) -> Iterator[Layout]:
    """One output, with a row for each box. It may be padded, or differ in length."""
    for position in range(len(evidence.answers[0])):
        widths = {answer[position].shape[-1:] for answer in evidence.answers}
        if not is_table(evidence, position) or len(widths) > 1:
            continue
        tables = [as_table(answer[position]) for answer in evidence.answers]
        for columns in ROW_ORDERS:
            if _has_columns(tables, columns, asked):
                coordinates = (position, -1) if columns.box == 0 else None
                pick = partial(_in_order, position, columns)
                yield from _readings(evidence, pick, (position,), coordinates)
                return


def _in_order(position: int, columns: Columns, outputs: Outputs) -> Table:
    table, box = as_table(outputs[position]), range(columns.box, columns.box + 4)
    return table if columns.width is None else table[:, [*box, columns.score, columns.label]]


def _has_columns(tables: list[Table], columns: Columns, asked: bool) -> bool:
    width = tables[0].shape[1]
    if width < 6 or columns.width not in (None, width):
        return False
    seen = np.vstack(tables)
    scores, labels = seen[:, columns.score], seen[:, columns.label]
    if not is_whole(labels) or np.any(scores > 1.01) or np.any(labels < -1):
        return False
    if not np.any(seen > 0):  # nothing was found, so only the shape tells
        return width == 6 or columns.width == width or (asked and width != 7)
    found = seen[scores > 0]
    has_sizes = np.sum(found[:, columns.box + 2 : columns.box + 4] > 0) > MOSTLY * 2 * len(found)
    if not has_sizes or (is_whole(found[:, columns.score]) and not asked):
        return False
    if columns.width is not None:
        return width == 6 or not found[:, 0].any()
    # An anchor's second score may also be whole, where an 8-bit output rounds it.
    is_sorted = all(np.all(np.diff(x[:, 4]) <= 0) for x in tables)
    return is_sorted or not is_bounded(found[:, 4:]) or (width == 6 and _are_corners(found))


def lists(evidence: Evidence, asked: bool) -> Iterator[Layout]:
    """An output each for the boxes, the classes and the scores, in any order, and perhaps their count."""
    outputs = list(zip(*evidence.answers, strict=True))
    for boxes in (n for n, x in enumerate(evidence.answers[0]) if x.shape[-1:] == (4,) and x.ndim > 1):
        lengths = [x.size // 4 for x in outputs[boxes]]
        alike = [n for n, each in enumerate(outputs) if n != boxes and [x.size for x in each] == lengths]
        # Where nothing is found the scores are whole too.
        alike.sort(key=lambda n: (outputs[n][0].dtype.kind == "f", evidence.is_named(n, "score")))
        labels = next((n for n in alike if is_whole(evidence.stacks[n])), None)
        scores = next((n for n in alike if n != labels and np.all(evidence.stacks[n] <= 1.01)), None)
        if labels is not None and scores is not None:
            yield from _listed(evidence, boxes, scores, labels)
            return


def _listed(evidence: Evidence, boxes: int, scores: int, labels: int) -> Iterator[Layout]:
    first = evidence.answers[0]
    others = (n for n in range(len(first)) if n not in (boxes, scores, labels))
    counts = [n for n in others if first[n].size == 1 and is_whole(evidence.stacks[n])][:1]

    def pick(outputs: Outputs) -> Table:
        table = np.column_stack([as_table(outputs[boxes]), outputs[scores].ravel(), outputs[labels].ravel()])
        return table[: int(outputs[counts[0]].flat[0])] if counts else table

    layouts = _readings(evidence, pick, (boxes, scores, labels, *counts), (boxes, -1))
    if not counts or first[counts[0]].dtype.kind != "f":
        yield from (replace(layout, may_be_transposed=True) for layout in layouts)
        return
    # TensorFlow counts in floats, and gives corners with y first.
    layout = min(layouts, key=lambda layout: layout.name != CORNERS).transposed()
    if len(first) == 6 and is_table(evidence, 4) and first[4].shape[:2] == first[5].shape[:2]:
        layout = replace(layout, positions=tuple(range(6)), before_sorting=_operator_inputs(evidence))
    yield replace(layout, is_doubtful=False, may_be_transposed=layout.before_sorting is None)


def _operator_inputs(evidence: Evidence) -> Callable[[Outputs], Candidates]:
    """What enters TFLite's post-processing follows as two further outputs, for the search to measure."""
    stated = evidence.metadata
    scales = np.array([float(stated.get(f"{axis}_scale", 1)) for axis in "yxhw"], np.float32)

    def decode(outputs: Outputs) -> Candidates:
        codes, scores = map(as_table, outputs[4:6])
        classes = int(float(stated.get("num_classes", scores.shape[1])))  # a column more is the background
        return corners(from_anchors(codes, scales)), scores[:, -classes:]

    return decode


def _are_corners(found: Table) -> bool:
    return not len(found) or bool(np.mean(np.all(found[:, 2:4] >= found[:, :2], axis=1)) > MOSTLY)


def _readings(
    evidence: Evidence, pick: Pick, positions: tuple[int, ...], coordinates: tuple[int, int] | None
) -> Iterator[Layout]:
    """A few large boxes can be read both as corners, and as centres and sizes."""
    found = np.vstack([pick(answer) for answer in evidence.answers])
    found, exported = found[found[:, 4] > 0], evidence.exported
    scale = picture_scale(found[:, :4], evidence)
    is_inside = np.all(np.abs(corners(found) / scale - 0.5) < 0.6, axis=1)
    is_stated = exported.task == "obb" or exported.head == "RTDETRDecoder"
    are_corners = _are_corners(found) and not is_stated
    is_doubtful = are_corners and not exported.is_final and is_inside.sum() > MOSTLY * len(found)

    def decode(name: str, outputs: Outputs) -> Candidates:
        table = pick(outputs)
        angles = table[:, 6] if table.shape[1] == 7 else None
        boxes = table[:, :4] if name == CORNERS else corners(table, angles)
        return boxes / scale, _one_hot(table[:, 5], table[:, 4])

    for name in (CORNERS, CENTRES) if are_corners else (CENTRES, CORNERS):
        layout = Layout(name, positions, partial(decode, name), is_final=True, coordinates=coordinates)
        yield replace(layout, is_doubtful=bool(is_doubtful))


def _one_hot(classes: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
    numbers = classes.astype(int).clip(0, MOST_CLASSES - 1)
    return np.asarray((numbers[:, None] == np.arange(numbers.max(initial=0) + 1)) * scores[:, None])
