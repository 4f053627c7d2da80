"""Segmenters: the mean intersection over union of their masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.samples.stream import UNLABELLED
from edgeq.quality.scores import is_bounded
from edgeq.quality.task import (
    ClassChange,
    Evidence,
    Outputs,
    Score,
    Task,
    Vector,
    bootstrap_score,
    class_name,
    resampled_weights,
)

SMALLEST_SIDE, MOST_CLASSES = 32, 255
COHERENT = 0.85  # of a mask's pixels have the class of the one beside them
WATCHED_SIDE = 48  # the noise is taken on a grid of about this many points a side
NEAR_TIE = 2.0  # in logits
LEAST_SOURCE_MIOU = 0.05
SPECK = 0.01  # of one photo


class ExpectedMasks(NamedTuple):
    mask: NDArray[np.uint8]
    truth: NDArray[np.uint8] | None
    rivals: NDArray[np.uint8]  # grid points × 2: the best class and the next
    margins: NDArray[np.float32]


class MaskRow(NamedTuple):
    before: NDArray[np.int32]  # 2 × classes: pixels in the intersection with the truth, and in the union
    after: NDArray[np.int32]
    present: NDArray[np.bool_]
    noise: float
    changed_share: float  # of the pixels


class Masks(Task):
    name, metric, metric_text = "masks", "miou", "mIoU"
    label_kind = "masks"
    loss_power = 2  # many pixels lie at a tie, on the edges

    def __init__(self, evidence: Evidence, position: int) -> None:
        super().__init__([position])
        first = np.squeeze(evidence.answers[0][position])
        self._is_final = first.dtype.kind != "f"  # the model has already picked each pixel's class
        self._are_probabilities = is_bounded(evidence.stacks[position])
        self._channels_first = first.ndim == 3 and _has_channels_first(first.shape, evidence)
        self.classes = MOST_CLASSES if self._is_final else max(self._scores(evidence.answers[0]).shape[-1], 2)
        self._is_steady = evidence.set_aside
        self._speck_pixels = SPECK * self.mask(evidence.answers[0]).size
        self.names = evidence.class_names if len(evidence.class_names) >= self.classes else ()

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        annotations = evidence.annotated_with("masks")
        for position, output in enumerate(evidence.answers[0]):
            is_a_map = output.size and np.squeeze(output).ndim in (2, 3)
            if not is_a_map or not (asked or annotations or evidence.picture_size):
                continue
            task = cls(evidence, position)
            masks = [task.mask(answer) for answer in evidence.answers]
            if task.classes <= MOST_CLASSES and (
                asked or annotations or task._looks_like_one(evidence, masks)
            ):
                task.is_idle = len(set(np.concatenate([np.unique(mask) for mask in masks]).tolist())) < 2
                task.uses_labels = bool(annotations) and task._fits_labels(evidence)
                return task
        return None

    def _looks_like_one(self, evidence: Evidence, masks: list[NDArray[np.uint8]]) -> bool:
        first = evidence.answers[0][self.positions[0]]
        channels = first.size // masks[0].size
        if min(masks[0].shape) < max(SMALLEST_SIDE, min(evidence.picture_size or (0,)) / 8):
            return False
        is_softmax = self._are_probabilities and abs(first.sum() / masks[0].size - 1) < 0.05
        if channels == 1:
            is_scores = self._is_final or evidence.ends_in(self.positions[0]) == "sigmoid"
        else:  # three channels are more likely a picture, and values of zero or more a map of features
            is_scores = is_softmax or channels == len(self.names) or (channels != 3 and first.min() < 0)
        return is_scores and np.mean([np.mean(mask[:, 1:] == mask[:, :-1]) for mask in masks]) > COHERENT

    def _fits_labels(self, evidence: Evidence) -> bool:
        assert evidence.annotations
        for number, origin in evidence.annotations.first_seen.items():
            if number >= self.classes and self.classes > 2:
                raise InputError(
                    f"{origin}: has class {number}, but the model's are 0 to {self.classes - 1}. "
                    "Save each pixel's class number, or 255 for none."
                )
        self.uses_labels = True
        pairs = zip(evidence.answers, evidence.truths, strict=True)
        expected = [self.expect(answer, truth, 0) for answer, truth in pairs]
        return self.source_score(expected, np.ones(len(expected))) > LEAST_SOURCE_MIOU

    def _scores(self, outputs: Outputs) -> NDArray[Any]:
        scores = np.squeeze(outputs[self.positions[0]])
        return np.moveaxis(scores, 0, -1) if self._channels_first else np.atleast_3d(scores)

    def _grid_logits(self, outputs: Outputs) -> NDArray[np.float32]:
        scores = self._scores(outputs)
        step = max(min(scores.shape[:2]) // WATCHED_SIDE, 1)
        grid = scores[::step, ::step].reshape(-1, scores.shape[-1]).astype(np.float32)
        if grid.shape[1] == 1:
            grid = np.hstack([1 - grid if self._are_probabilities else np.zeros_like(grid), grid])
        return np.log(grid.clip(1e-4)) if self._are_probabilities else grid

    def mask(self, outputs: Outputs) -> NDArray[np.uint8]:
        scores = self._scores(outputs)
        if scores.shape[-1] > 1:
            return np.asarray(scores.argmax(-1), np.uint8)
        threshold = 0.5 if self._are_probabilities else 0
        return np.asarray(scores[..., 0] if self._is_final else scores[..., 0] > threshold, np.uint8)

    def expect(self, outputs: Outputs, label: Any, seed: int) -> ExpectedMasks:
        mask, logits, truth = self.mask(outputs), self._grid_logits(outputs), None
        if self.uses_labels and label is not None:
            centres = (
                ((np.arange(new) + 0.5) * old / new).astype(int)
                for old, new in zip(label.shape, mask.shape, strict=True)
            )
            truth = label[np.ix_(*centres)]
            truth = np.where(truth == UNLABELLED, truth, np.minimum(truth, self.classes - 1)).astype(np.uint8)
        rivals = np.argsort(-logits)[:, :2]
        best, second = np.take_along_axis(logits, rivals, 1).T
        return ExpectedMasks(mask, truth, rivals.astype(np.uint8), best - second)

    def _overlaps(self, truth: NDArray[np.uint8], mask: NDArray[np.uint8]) -> NDArray[np.int32]:
        known = truth != UNLABELLED
        truth, mask = truth[known], mask[known]
        both, true, found = (
            np.bincount(x, minlength=256)[: self.classes] for x in (mask[mask == truth], truth, mask)
        )
        return np.array([both, true + found - both], np.int32)

    def compare(self, expected: ExpectedMasks, outputs: Outputs) -> MaskRow:
        truth = expected.mask if expected.truth is None else expected.truth
        mask, present = self.mask(outputs), self._overlaps(truth, truth)[0] > 0
        before, after = self._overlaps(truth, expected.mask), self._overlaps(truth, mask)
        return MaskRow(
            before, after, present, self.noise(expected, outputs), float(np.mean(mask != expected.mask))
        )

    def _ious(self, rows: Sequence[MaskRow], weights: Vector) -> list[Vector]:
        """Before and after, as resamples × classes. A class that the truth lacks is NaN."""
        present = weights.T @ np.array([row.present for row in rows]) > 0
        ious = []
        for side in (0, 1):
            both, either = np.tensordot(weights.T, np.array([row[side] for row in rows]), 1).swapaxes(0, 1)
            ious.append(np.where(present, both / np.maximum(either, 1e-9), np.nan))
        return ious

    def score(self, rows: Sequence[MaskRow], weights: Vector) -> Score:
        """A set that the user chose gets its plain mIoU, which they can check."""
        resampled, class_weights = resampled_weights(weights), np.ones(1)
        if (self._is_steady or self.is_smooth) and not self.uses_labels:
            # In a few photos many classes show only as the source's stray pixels, which any rounding flips.
            areas = resampled.T @ np.array([row.before[0] for row in rows])
            class_weights = np.minimum(areas / self._speck_pixels, 1)
        before, after = (np.nansum(ious * class_weights, 1) for ious in self._ious(rows, resampled))
        noise = float(np.average([row.noise for row in rows], weights=weights))
        # The divergence of two classes at a tie is an eighth of their logits' variance.
        return bootstrap_score(after / np.maximum(before, 1e-9), len(rows), noise / 8)

    def noise(self, expected: ExpectedMasks, outputs: Outputs) -> float:
        """The mean square change of the gap between the two best classes, mostly where that is small."""
        if self._is_final:
            return float(np.mean(self.mask(outputs) != expected.mask)) ** 2
        best, second = np.take_along_axis(self._grid_logits(outputs), expected.rivals.astype(int), 1).T
        weights = np.exp(-expected.margins / NEAR_TIE, dtype=float) + 1e-12
        return float(np.average(np.square(best - second - expected.margins), weights=weights))

    def expected_loss(self, noise: float, expected: Sequence[ExpectedMasks], weights: Vector) -> float:
        if self._is_final:
            return math.sqrt(noise)
        rivals, margins = (np.concatenate([each[n] for each in expected]) for n in (2, 3))
        # A logistic curve is within 0.01 of the normal one, and needs no special function.
        flips = 1 / (1 + np.exp(np.minimum(1.7 * margins / math.sqrt(noise + 1e-12), 50)))
        area = np.bincount(rivals[:, 0], minlength=self.classes)
        lost, gained = (np.bincount(rivals[:, n], flips, self.classes) for n in (0, 1))
        return float(np.mean(((lost + gained) / np.maximum(area + gained, 1))[area > 0]))

    def source_score(self, expected: Sequence[ExpectedMasks], weights: Vector) -> float:
        pairs = [(each.truth, each.mask) for each in expected if each.truth is not None]
        both, either = np.tensordot(weights, [self._overlaps(truth, mask) for truth, mask in pairs], 1)
        present = np.any([self._overlaps(truth, truth)[0] for truth, _ in pairs], 0)
        return float(np.mean(both[present] / either[present])) if present.any() else 0.0

    def difference(self, row: MaskRow) -> float:
        return row.changed_share

    def class_changes(self, rows: Sequence[MaskRow]) -> list[ClassChange]:
        (before,), (after,) = self._ious(rows, np.ones((len(rows), 1)))
        counts = np.sum([row.present for row in rows], 0)
        return [
            ClassChange(class_name(self.names, n), int(counts[n]), before[n], after[n])
            for n in np.flatnonzero(counts).tolist()
        ]


def _has_channels_first(shape: tuple[int, ...], evidence: Evidence) -> bool:
    if evidence.picture_size and len(evidence.inputs[0].shape) >= 3:
        return evidence.inputs[0].shape[-2:] == evidence.picture_size
    return shape[0] < shape[-1]
