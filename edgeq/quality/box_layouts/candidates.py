"""Detectors that give a score for every class at each anchor or query."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np

from edgeq.kernels.statistics import median, quantiles
from edgeq.quality.average_precision import Table
from edgeq.quality.box_layouts.layout import (
    IN_PIXELS,
    Candidates,
    Layout,
    as_table,
    corners,
    from_anchors,
    is_table,
    picture_scale,
)
from edgeq.quality.scores import is_bounded, sigmoid, softmax
from edgeq.quality.task import Evidence, Outputs

LOOKED_AT = 4  # answers
FEWEST_CANDIDATES, MOST_QUERIES = 48, 1000
BACKGROUND_SCORE = 0.02  # most rows score under this, unless an objectness is still to be multiplied in
SSD_SCALES = np.array([10, 10, 5, 5], np.float32)
YOLOX_STRIDES = ((8, 16, 32), (8, 16, 32, 64))


def _table(outputs: Outputs, position: int, by_column: bool = False) -> Table:
    return as_table(outputs[position]).T if by_column else as_table(outputs[position])


def _seen(evidence: Evidence, position: int, by_column: bool = False) -> Table | None:
    """The rows of the first answers, if they have the same columns."""
    tables = [_table(answer, position, by_column) for answer in evidence.answers[:LOOKED_AT]]
    return np.vstack(tables) if len({table.shape[1] for table in tables}) == 1 else None


def rows(evidence: Evidence, asked: bool) -> Iterator[Layout]:
    """YOLOv5 gives a row for each anchor, with an objectness. YOLOv8 gives a column, with none."""
    for position, first in enumerate(evidence.answers[0]):
        if not is_table(evidence, position) or min(first.shape[-2:]) < 5:
            continue
        is_wide = first.shape[-2] < first.shape[-1]
        for by_column in (is_wide, not is_wide):
            seen, count = _seen(evidence, position, by_column), first.shape[-1 if by_column else -2]
            if seen is None or (count < FEWEST_CANDIDATES and not asked) or np.mean(seen[:, :4] >= 0) < 0.9:
                continue
            if layouts := list(_row_readings(seen, evidence, position, by_column, asked)):
                yield from layouts
                return


def _row_readings(
    seen: Table, evidence: Evidence, position: int, by_column: bool, asked: bool
) -> Iterator[Layout]:
    is_score = (seen[:, 4:].min(0) >= -0.01) & (seen[:, 4:].max(0) <= 1.01)
    end = 4 + int(np.argmin(np.append(is_score, False)))  # a mask's coefficients, points or an angle follow
    exported, is_doubtful = evidence.exported, False
    if end == 4:
        return
    spare = end - 4 - len(exported.names)
    if exported.names and exported.task in ("segment", "pose", "obb") and spare >= 0:
        end, choices = end - spare, [False]
    elif exported.names and spare in (0, 1):
        choices = [spare == 1]
    elif by_column or end == 5:
        choices = [False]
    else:
        level = median(seen[:, 5:end].max(1))
        choices = [level > BACKGROUND_SCORE, level <= BACKGROUND_SCORE]
        is_doubtful = BACKGROUND_SCORE / 4 < level < BACKGROUND_SCORE * 4
    scale = picture_scale(seen[:, :2], evidence)
    best = seen[:, 4] if choices[0] else seen[:, 4:end].max(1)
    centres = seen[:, :2] / scale[:2]
    covers_picture = np.all(np.ptp(centres, axis=0) > 0.5) and median(centres) > 0.1
    if not (asked or (covers_picture and median(best) < 0.25)):
        return

    def decode(has_objectness: bool, outputs: Outputs) -> Candidates:
        table = _table(outputs, position, by_column)
        angles = table[:, end] if table.shape[1] == end + 1 else None
        scores = table[:, 4:5] * table[:, 5:end] if has_objectness else table[:, 4:end]
        return corners(table, angles) / scale, scores

    for has_objectness in choices:
        yield Layout(
            "anchors with an objectness" if has_objectness else "anchors with no objectness",
            (position,),
            partial(decode, has_objectness),
            class_count=end - 4 - has_objectness,
            coordinates=(position, -2 if by_column else -1),
            is_doubtful=is_doubtful,
        )


def grid_offsets(evidence: Evidence, asked: bool) -> Iterator[Layout]:
    """YOLOX gives a row for each cell of its grids: an offset, a size's logarithm, objectness and scores."""
    height, width = evidence.picture_size or (0, 0)
    for position in range(len(evidence.answers[0])):
        seen = _seen(evidence, position) if is_table(evidence, position) else None
        if seen is None or seen.shape[1] < 6 or not is_bounded(seen[:, 4:]):
            continue
        are_logarithms = seen[:, 2:4].min() < -0.01 or seen[:, 2:4].max() > 2
        if not are_logarithms or quantiles(np.abs(seen[:, :2]), 0.9)[0] > IN_PIXELS:
            continue
        for strides in YOLOX_STRIDES:
            cells = [(x, y, step) for step in strides for y, x in np.ndindex(height // step, width // step)]
            if all(len(_table(answer, position)) == len(cells) for answer in evidence.answers):
                decode = partial(_on_grid, position, np.array(cells), np.array([width, height] * 2))
                yield Layout("offsets from a grid", (position,), decode, class_count=seen.shape[1] - 5)
                return


def _on_grid(position: int, cells: Table, scale: Table, outputs: Outputs) -> Candidates:
    table = _table(outputs, position)
    centres = np.hstack([table[:, :2] + cells[:, :2], np.exp(table[:, 2:4].clip(-20, 20))]) * cells[:, 2:]
    return corners(centres) / scale, table[:, 4:5] * table[:, 5:]


def separate(evidence: Evidence, asked: bool) -> Iterator[Layout]:
    """One output of boxes and one of scores, each with a row for every anchor or query."""
    first = evidence.answers[0]
    tables = [n for n, x in enumerate(first) if x.ndim >= 2 and x.dtype.kind == "f" and x.size]

    def unlike_boxes(n: int) -> tuple[bool, int, bool]:
        """Four classes have the shape of a box, but most of their scores are low."""
        are_places = np.mean(first[n] >= 0) > 0.9 and median(first[n]) > 0.1
        return first[n].shape[-1] != 4, -first[n].shape[-1], not (are_places or evidence.is_named(n, "box"))

    for boxes, scores in permutations(sorted(tables, key=unlike_boxes), 2):
        count, width = _table(first, boxes).shape
        fewest = 2 if asked or evidence.is_named(boxes, "box") else FEWEST_CANDIDATES
        has_one_class = first[scores].size == count
        # MediaPipe's detectors put a few points after each box.
        is_plausible = width == 4 or (4 < width <= 20 and has_one_class)
        if count >= fewest and is_plausible and (has_one_class or len(_table(first, scores)) == count):
            yield from _separate_readings(evidence, boxes, scores, count)
            return


def _separate_readings(evidence: Evidence, boxes: int, scores: int, count: int) -> Iterator[Layout]:
    seen = np.vstack([_table(answer, boxes)[:, :4] for answer in evidence.answers[:LOOKED_AT]])
    first_scores = evidence.answers[0][scores].reshape(count, -1)
    are_logits = not is_bounded(evidence.stacks[scores])
    # An offset from an anchor is also less than the size after it, but is negative about half the time.
    are_corners = np.mean(seen[:, 2:] >= seen[:, :2]) > 0.98 and np.mean(seen[:, :2] >= 0) > 0.75
    has_places = bool(are_corners or np.mean(seen >= 0) > 0.98)
    has_sizes = np.mean(seen[:, 2:] > 0) > 0.9
    scale = picture_scale(seen[:, :2], evidence)
    # SSD scales its codes to a spread of about 1. EfficientDet does not.
    code_scales = SSD_SCALES if seen.std() > 0.5 else np.ones(4)

    def decode(read_scores: Callable[[Table], Table], outputs: Outputs) -> Candidates:
        table = _table(outputs, boxes)[:, :4]
        found = read_scores(outputs[scores].reshape(len(table), first_scores.shape[1]))
        if has_places:
            return (table if are_corners else corners(table)) / scale, found
        table = table if has_sizes else from_anchors(table, code_scales)
        # Each anchor gets a place of its own, far from the others.
        return corners(table + np.outer(np.arange(len(table)), [1e4, 1e4, 0, 0])), found

    readings = list(_score_readings(first_scores, are_logits))
    for name, read_scores in readings:
        layout = Layout(name, (boxes, scores), partial(decode, read_scores), has_places=has_places)
        yield replace(
            layout,
            class_count=read_scores(first_scores).shape[1],
            is_final=has_places and are_logits and not are_corners and count <= MOST_QUERIES,  # as DETR
            coordinates=(boxes, -1) if has_places else None,
            may_be_transposed=has_places,
            is_doubtful=len(readings) > 1,
        )


def _score_readings(seen: Table, are_logits: bool) -> Iterator[tuple[str, Callable[[Table], Table]]]:
    """A class that wins in most rows means that nothing is there. SSD has it first, and DETR last."""
    winners, last = seen.argmax(1), seen.shape[1] - 1
    each_alone = sigmoid if are_logits else np.asarray
    together = softmax if are_logits else np.asarray
    if last and np.mean(winners == 0) > 0.9 and median(seen[:, 0]) > 0.5:
        yield "scores whose first class is the background", lambda scores: each_alone(scores[:, 1:])
        return
    last_wins = last and np.mean(winners == last) > 0.5
    if not last_wins or median(each_alone(seen[:, last])) < 0.25:
        yield "a score for each class", each_alone
    if last_wins and (are_logits or median(seen[:, last]) >= 0.25):
        yield "scores whose last class means no object", lambda scores: together(scores)[:, :-1]
