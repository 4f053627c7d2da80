"""COCO's mean average precision (Lin et al. 2014), over IoU 0.50 to 0.95, with a weight for each photo."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.task import Vector

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MISS, HIT, IGNORED = 0, 1, 2

Table = NDArray[Any]  # rows of left, top, right, bottom, class, and a score or, for the truth, "is a crowd"


class Matches(NamedTuple):
    """One photo's detections against its truth."""

    classes: NDArray[np.int16]
    scores: NDArray[np.float32]
    verdicts: NDArray[np.uint8]  # detections × thresholds
    true_classes: NDArray[np.int16]


def overlaps(found: Table, others: Table, is_crowd: NDArray[Any] | bool = False) -> Vector:
    """Intersection over union. Any part of a crowd may be found, so there it is over the detection."""
    near, far = np.maximum(found[:, None, :2], others[:, :2]), np.minimum(found[:, None, 2:4], others[:, 2:4])
    both = (far - near).clip(0).prod(2)
    own, theirs = ((x[:, 2:4] - x[:, :2]).prod(1) for x in (found, others))
    return np.asarray(both / (np.where(is_crowd, own[:, None], own[:, None] + theirs - both) + 1e-30))


def match(found: Table, truth: Table) -> Matches:
    """`found` is sorted by falling score. Each takes the free true box of its class that it overlaps most."""
    is_crowd = truth[:, 5] > 0
    ious = overlaps(found, truth, is_crowd) * (found[:, 4:5] == truth[:, 4])
    verdicts = np.zeros((len(found), len(THRESHOLDS)), np.uint8)
    free = np.tile(~is_crowd, (len(THRESHOLDS), 1))
    for row in np.flatnonzero(ious.max(1, initial=0) >= THRESHOLDS[0]):
        near = ious[row] >= THRESHOLDS[:, None]
        open_ious = ious[row] * (near & free)
        hits = open_ious.any(1)
        free[hits, open_ious.argmax(1)[hits]] = False
        verdicts[row] = np.where(hits, HIT, np.where((near & is_crowd).any(1), IGNORED, MISS))
    classes, scores = found[:, 4].astype(np.int16), found[:, 5].astype(np.float32)
    return Matches(classes, scores, verdicts, truth[~is_crowd, 4].astype(np.int16))


def average_precisions(photos: Sequence[Matches], weights: Vector) -> dict[int, Vector]:
    """For each class in the truth, its AP under each column of weights: NaN where that has none of it."""
    classes, scores, verdicts, true_classes = (np.concatenate(column) for column in zip(*photos, strict=True))
    photo_of = np.repeat(np.arange(len(photos)), [len(each.classes) for each in photos])
    true_photo_of = np.repeat(np.arange(len(photos)), [len(each.true_classes) for each in photos])
    order = np.argsort(-scores, kind="stable")
    result = {}
    for number in np.unique(true_classes).tolist():
        own = order[classes[order] == number]
        objects = weights[true_photo_of[true_classes == number]].sum(0)
        total = _summed_precision(verdicts[own], photo_of[own], weights, np.maximum(objects, 1e-9))
        result[number] = np.where(objects > 0, total / (len(THRESHOLDS) * len(RECALLS)), np.nan)
    return result


def _summed_precision(
    verdicts: NDArray[np.uint8], photo_of: NDArray[np.intp], weights: Vector, objects: Vector
) -> Vector:
    """Precision only matters at the hits, so the misses between them are only counted."""
    total = np.zeros(weights.shape[1])
    marked = np.flatnonzero(verdicts.any(1))
    seen = np.column_stack([np.cumsum(column[photo_of])[marked] for column in weights.T])
    own = weights[photo_of[marked]]
    for column in verdicts[marked].T:
        if (hits := column == HIT).any():
            counted = (seen - np.cumsum(own * (column == IGNORED)[:, None], 0))[hits]
            right = np.cumsum(own[hits], 0)
            precision = np.maximum.accumulate((right / np.maximum(counted, 1e-9))[::-1])[::-1]
            reached = np.searchsorted(RECALLS, right / objects, "right")
            total += (precision * np.diff(reached, axis=0, prepend=0)).sum(0)
    return total


def mean_average_precision(photos: Sequence[Matches], weights: Vector) -> Vector:
    by_class = np.array([*average_precisions(photos, weights).values()]).reshape(-1, weights.shape[1])
    return np.asarray(np.nansum(by_class, 0) / np.maximum(np.isfinite(by_class).sum(0), 1))


def precision_per_object(photos: Sequence[Matches], weights: Vector) -> Vector:
    """As the mAP, but each class counts as often as it has objects."""
    total, objects = np.zeros((2, weights.shape[1]))
    for number, precision in average_precisions(photos, weights).items():
        own = np.array([np.count_nonzero(photo.true_classes == number) for photo in photos]) @ weights
        total, objects = total + own * np.nan_to_num(precision), objects + own
    return np.asarray(total / np.maximum(objects, 1e-9))
