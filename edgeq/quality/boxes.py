"""Detectors: COCO's mean average precision."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.samples.stream import Annotations
from edgeq.notes import note
from edgeq.quality.average_precision import (
    Matches,
    Table,
    average_precisions,
    match,
    mean_average_precision,
    overlaps,
    precision_per_object,
)
from edgeq.quality.box_layouts import Layout, find_layouts
from edgeq.quality.box_layouts.layout import SAME_OBJECT_IOU
from edgeq.quality.class_numbers import class_numbers, likely_names
from edgeq.quality.task import (
    ClassChange,
    Evidence,
    Outputs,
    Score,
    Task,
    Vector,
    bootstrap_score,
    class_name,
    mean_with_margin,
    resampled_weights,
)

CONFIDENT, PLAUSIBLE, FEWEST_OBJECTS = 0.5, 0.25, 2
LEAST_SOURCE_MAP = 0.02  # under this, the labels are of other classes or other photos
# Without labels the truth is drawn: a source's box is real about as often as its score says, and is off.
# The less sure it is, the further off. These make the drawn mAP about a small detector's real one.
DRAWS, SURE_EDGE_ERROR, UNSURE_EDGE_ERROR = 4, 0.09, 0.19
DOUBT = 1.3  # a power: on labelled photos, a box of a low score is real less often than it says
WATCHED_SCORE, MOST_WATCHED = 0.02, 200
LOSS_PER_SCORE_NOISE, LOSS_PER_EDGE_NOISE = 1.0, 40.0
ANCHORS_UNKNOWN = note(
    "anchors_unknown",
    "Its boxes are relative to anchors that the file does not hold, so each anchor is compared with itself.",
)
DOUBTFUL = "The outputs are read as {layout}, but may be {other}. Labelled photos would tell."


class ExpectedBoxes(NamedTuple):
    truths: list[Table]
    matches: list[Matches]  # the source's
    found: Table
    rows: NDArray[np.intp]  # the candidates that the noise is taken on
    watched: Table
    best_scores: NDArray[np.float16]  # of every candidate


class BoxRow(NamedTuple):
    before: list[Matches]
    after: list[Matches]
    noise: float
    visible_change: float


class Boxes(Task):
    name, metric, metric_text = "boxes", "map", "mAP"
    label_kind = "boxes"
    takes_any_length = takes_empty = True

    def __init__(self, layout: Layout, class_names: tuple[str, ...]) -> None:
        super().__init__(layout.positions)
        self.layout, self.names = layout, class_names
        self._numbers: dict[int, int] = {}
        self._is_steady = False
        self._label_score = 0.0
        self._candidates = layout.before_sorting or layout.decode
        self.sorted_positions = layout.positions[:4] if layout.is_final else ()
        self.coordinates = layout.coordinates
        self.notes = [] if layout.has_places else [ANCHORS_UNKNOWN]

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        annotations = evidence.annotated_with("boxes")
        if not (layouts := find_layouts(evidence, asked or bool(annotations))):
            return None
        task = cls(layouts[0], evidence.class_names)
        if annotations and layouts[0].has_places:
            task = cls._best_on_labels(layouts, evidence, annotations)
        elif layouts[0].is_doubtful:
            task.notes.append(
                note("layout_doubtful", DOUBTFUL, layout=layouts[0].name, other=layouts[1].name)
            )
        task._is_steady = evidence.set_aside
        objects = sum(int(np.sum(task.detections(answer)[:, 5] > PLAUSIBLE)) for answer in evidence.answers)
        task.is_idle = objects < FEWEST_OBJECTS
        return task

    @classmethod
    def _best_on_labels(cls, layouts: list[Layout], evidence: Evidence, annotations: Annotations) -> Boxes:
        """Where no reading fits the labels, the likeliest stands, with any error that it finds in them."""
        tasks = []
        for layout in (*layouts, *(each.transposed() for each in layouts if each.may_be_transposed)):
            for names in likely_names(evidence.class_names, layout.class_count):
                with suppress(InputError):
                    tasks.append(cls(layout, names)._with_labels(evidence, annotations))
        fitting = [task for task in tasks if task.uses_labels]
        if not fitting:
            return cls(layouts[0], evidence.class_names)._with_labels(evidence, annotations)
        return max(fitting, key=lambda task: task._label_score)

    def _with_labels(self, evidence: Evidence, annotations: Annotations) -> Boxes:
        self._numbers = class_numbers(annotations, self.names, self.layout.class_count)
        named = {self._numbers[n]: name for n, name in annotations.names.items() if n in self._numbers}
        self.names = self.names or tuple(
            named.get(n, f"class {n}") for n in range(max(named, default=-1) + 1)
        )
        pairs = zip(evidence.answers, evidence.truths, strict=True)
        photos = [match(self.detections(answer), self._truth(label)) for answer, label in pairs]
        self._label_score = float(mean_average_precision(photos, np.ones((len(photos), 1)))[0])
        self.uses_labels = self._label_score > LEAST_SOURCE_MAP
        return self

    def _truth(self, label: Table) -> Table:
        classes = [self._numbers[int(number)] for number in label[:, 4]]
        return np.column_stack([label[:, :4], classes, label[:, 5]])

    def detections(self, outputs: Outputs) -> Table:
        return self.layout.detections(outputs)

    def expect(self, outputs: Outputs, label: Any, seed: int) -> ExpectedBoxes:
        found = self.detections(outputs)
        if self.uses_labels and label is not None:
            truths = [self._truth(label)]
        else:
            truths = [] if self.is_smooth else _drawn_truths(found, seed)
        matches = [match(found, truth) for truth in truths]
        boxes, scores = self._candidates(outputs)
        best = scores.max(1, initial=0)
        rows = np.argsort(-best)[:MOST_WATCHED]
        rows = rows[best[rows] > WATCHED_SCORE]
        watched = np.column_stack([boxes[rows], scores[rows].argmax(1) if len(rows) else rows, best[rows]])
        return ExpectedBoxes(
            truths, matches, found[found[:, 5] > WATCHED_SCORE], rows, watched, best.astype(np.float16)
        )

    def compare(self, expected: ExpectedBoxes, outputs: Outputs) -> BoxRow:
        found = self.detections(outputs)
        # A model of another size finds the same objects at other anchors, where only its results compare.
        noise = min(self.noise(expected, outputs), _noise_of_sorted(expected.found, found))
        matches = [match(found, truth) for truth in expected.truths]
        return BoxRow(expected.matches, matches, noise, _visible_change(expected.found, found))

    def score(self, rows: Sequence[BoxRow], weights: Vector) -> Score:
        if self.is_smooth:  # the mAP of a few photos swings by a tenth, and the noise predicts its loss
            loss, margin = mean_with_margin(np.array([row.noise for row in rows]), weights)
            return Score.within(1 - loss, margin, loss)
        resampled = resampled_weights(weights)
        is_steadied = self._is_steady and not self.uses_labels
        # In a few photos most classes are one unsure box of the source's, which any rounding moves.
        precision = precision_per_object if is_steadied else mean_average_precision
        before, after = (
            sum(precision(draw, resampled) for draw in zip(*(row[side] for row in rows), strict=True))
            for side in (0, 1)
        )
        divergence = float(np.average([row.noise for row in rows], weights=weights))
        score = bootstrap_score(np.asarray((after + 1e-9) / (before + 1e-9)), len(rows), divergence)
        if is_steadied:  # the drawn truth errs low, and the divergence is the loss to expect
            value = max(score.value, (score.value + 1 - divergence) / 2)
            score = score._replace(value=value, high=max(score.high, value))
        # On a few photos no box may happen to change, which the noise does not depend on.
        return score._replace(low=min(score.low, score.value - min(divergence, 3 / len(rows))))

    def noise(self, expected: ExpectedBoxes, outputs: Outputs) -> float:
        """The mAP that the changes in scores and edges should cost."""
        if self.layout.is_final and not self.layout.before_sorting:
            return _noise_of_sorted(expected.found, self.detections(outputs))
        boxes, scores = self._candidates(outputs)
        wanted = expected.watched
        before, after = expected.best_scores.astype(float), scores.max(1, initial=0).astype(float)
        before[expected.rows], after[expected.rows] = (
            wanted[:, 5],
            scores[expected.rows, wanted[:, 4].astype(int)],
        )
        changes = np.square(np.sqrt(after.clip(0)) - np.sqrt(before.clip(0))) * (
            np.maximum(before, after) > WATCHED_SCORE
        )
        return _priced(changes.sum(), wanted, boxes[expected.rows])

    def agreement(self, earlier: Outputs, now: Outputs) -> float:
        """F1: a confident box on either side needs a plausible one of its class on the other."""
        tables = [self.detections(outputs) for outputs in (earlier, now)]
        shares = []
        for ours, theirs in (tables, tables[::-1]):
            sure, plausible = ours[ours[:, 5] > CONFIDENT], theirs[theirs[:, 5] > PLAUSIBLE]
            same = (overlaps(sure, plausible) > SAME_OBJECT_IOU) & (sure[:, 4:5] == plausible[:, 4])
            shares.append(float(same.any(1).mean()) if len(sure) else 1.0)
        return 2 * shares[0] * shares[1] / (sum(shares) or 1)

    def source_score(self, expected: Sequence[ExpectedBoxes], weights: Vector) -> float:
        return float(mean_average_precision([each.matches[0] for each in expected], weights[:, None])[0])

    def difference(self, row: BoxRow) -> float:
        return row.visible_change

    def class_changes(self, rows: Sequence[BoxRow]) -> list[ClassChange]:
        before, after = ([row.before[0] for row in rows], [row.after[0] for row in rows])
        was, now = (average_precisions(photos, np.ones((len(rows), 1))) for photos in (before, after))
        counts = np.bincount(np.concatenate([photo.true_classes for photo in before]))
        return [ClassChange(class_name(self.names, n), int(counts[n]), was[n][0], now[n][0]) for n in was]


def _visible_change(wanted: Table, found: Table) -> float:
    """The mean score that the other side's boxes do not cover. With only a few boxes it counts less."""
    was, now = (table[table[:, 5] > PLAUSIBLE] for table in (wanted, found))
    ious = overlaps(was, now) * (was[:, 4:5] == now[:, 4])
    uncovered = was[:, 5] @ (1 - ious.max(1, initial=0)) + now[:, 5] @ (1 - ious.max(0, initial=0))
    return round(float(uncovered / (len(was) + len(now) + 4)), 6)


def _drawn_truths(found: Table, seed: int) -> list[Table]:
    """Taking the source's confident boxes as the truth would be too harsh, as it is often wrong itself."""
    rng, truths = np.random.RandomState(seed), []
    for _ in range(DRAWS):
        real = found[rng.uniform(size=len(found)) < found[:, 5] ** DOUBT]
        sizes = np.tile(real[:, 2:4] - real[:, :2], 2)
        errors = np.interp(real[:, 5:6], (0, 1), (UNSURE_EDGE_ERROR, SURE_EDGE_ERROR))
        edges = real[:, :4] + rng.normal(0, errors, sizes.shape) * sizes
        truths.append(np.column_stack([edges, real[:, 4], np.zeros(len(real))]))
    return truths


def _priced(score_changes: float, wanted: Table, boxes: NDArray[Any]) -> float:
    sizes = np.tile(wanted[:, 2:4] - wanted[:, :2], 2).clip(1e-6)
    edge_changes = wanted[:, 5] @ np.square((boxes - wanted[:, :4]) / sizes).clip(0, 0.1).mean(1)
    changes = LOSS_PER_SCORE_NOISE * score_changes + LOSS_PER_EDGE_NOISE * edge_changes
    return float(changes / max(wanted[:, 5].sum(), 1.0))


def _noise_of_sorted(wanted: Table, found: Table) -> float:
    """Each of the source's boxes against the one of its class that overlaps it most."""
    found = np.vstack([found, np.zeros(6)])
    ious = overlaps(wanted, found) * (wanted[:, 4:5] == found[:, 4])
    nearest = np.where(
        ious.max(1, keepdims=True) > SAME_OBJECT_IOU, found[ious.argmax(1)], wanted * [1, 1, 1, 1, 1, 0]
    )
    return _priced(np.square(np.sqrt(nearest[:, 5]) - np.sqrt(wanted[:, 5])).sum(), wanted, nearest[:, :4])
