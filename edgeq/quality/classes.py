"""Classifiers: accuracy with labels, and without them what the source thinks of the variant's answers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.scores import class_output, is_distribution, kl_divergence, log_scores, softmax
from edgeq.quality.task import ClassChange, Evidence, Outputs, Score, Task, Vector, Z, class_name
from edgeq.quality.values import distribution_row, distribution_score

CHANGES_AT_HALF_WEIGHT = 25  # changed answers, at which their labels count as much as the source's odds
VANISHED = 2.0**-120
LOSS_PER_DIVERGENCE = 0.25  # a half for two classes; with many, much of it falls on hopeless ones
RIVALS = 3  # the classes that compete with the top one
IMAGENET_CLASSES = (1000, 1001)


class ClassRow(NamedTuple):
    label: int  # the source's answer, where there is none
    before: int
    after: int
    agreement: tuple[float, float, float, float]
    logits: Vector | None  # the source's, kept only for the few samples that edgeq sets aside


class Classes(Task):
    name, metric, metric_text = "classes", "accuracy", "accuracy"
    takes_classes = True

    def __init__(self, evidence: Evidence, position: int, uses_labels: bool) -> None:
        super().__init__([position])
        stack = evidence.stacks[position]
        self._range = np.array([stack.min(), stack.max()])  # tells probabilities from logits
        self.names, self._is_steady = evidence.class_names, evidence.set_aside
        self.uses_labels, self.loss_power = uses_labels, 1 if uses_labels else 2

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        if (
            evidence.labels is not None
            and (found := class_output(evidence.stacks, evidence.labels)) is not None
        ):
            return cls(evidence, found, uses_labels=True)
        for position, stack in enumerate(evidence.stacks):
            width = stack[0].size
            if stack.dtype.kind != "f" or stack.ndim < 2 or width != stack.shape[-1]:
                continue
            is_softmax = evidence.ends_in(position) != "sigmoid" and is_distribution(stack)
            has_names = width == len(evidence.class_names) or evidence.is_named(position, "logit")
            is_imagenet = evidence.picture_size is not None and width in IMAGENET_CLASSES
            if asked or is_softmax or (width > 1 and stack.min() < 0 and (has_names or is_imagenet)):
                return cls(evidence, position, uses_labels=False)
        return None

    def _logits(self, output: NDArray[Any], **floor: float) -> Vector:
        return np.asarray(log_scores(output.reshape(1, -1), self._range, **floor)[0])

    def expect(self, outputs: Outputs, label: Any, seed: int) -> tuple[NDArray[Any], int | None]:
        return outputs[self.positions[0]], label if self.uses_labels else None

    def compare(self, expected: tuple[NDArray[Any], int | None], outputs: Outputs) -> ClassRow:
        (wanted, label), got = expected, outputs[self.positions[0]]
        before, after = self._logits(wanted), self._logits(got)
        agreement = distribution_row(softmax(before), softmax(after))
        answer, kept = int(before.argmax()), before if self._is_steady and self.uses_labels else None
        return ClassRow(answer if label is None else int(label), answer, int(after.argmax()), agreement, kept)

    def score(self, rows: Sequence[ClassRow], weights: Vector) -> Score:
        """A set that the user chose gets its plain accuracy, which they can check."""
        agreement = distribution_score(np.array([row.agreement for row in rows]), weights, self.is_smooth)
        labels, before, after = np.array([row[:3] for row in rows]).T
        was_right, is_right = 1.0 * (before == labels), 1.0 * (after == labels)
        if not self.uses_labels or not was_right.any():
            return agreement
        value, margin = _accuracy_ratio(was_right, is_right, weights)
        low, high = value - margin, value + margin
        if self._is_steady and (before != after).any():
            logits, accuracy = np.array([row.logits for row in rows]), np.average(was_right, weights=weights)
            value = _steadied(value, logits, after, accuracy, weights)
        return Score(min(max(value, low), high), low, high, agreement.divergence)

    def noise(self, expected: tuple[NDArray[Any], int | None], outputs: Outputs) -> float:
        """The mean square change of the gaps between the top logit and its rivals."""
        before, after = (self._logits(x, floor=VANISHED) for x in (expected[0], outputs[self.positions[0]]))
        ranked = np.argsort(-before)[: RIVALS + 1]
        before, after = before[ranked], after[ranked]
        changes = np.square((after - before)[1:] - (after - before)[0])
        # A probability that was rounded to zero says nothing about its logit.
        known = np.minimum(before, after)[1:] != np.log(VANISHED)
        return float(changes[known].mean() if known.any() else kl_divergence(softmax(before), softmax(after)))

    def expected_loss(self, noise: float, expected: Sequence[Any], weights: Vector) -> float:
        logits = -np.sort(-np.array([self._logits(wanted) for wanted, _ in expected]))
        p, margins = softmax(logits), logits[:, :1] - logits[:, 1 : RIVALS + 1]
        # Few samples lie near a tie, so their margins are blurred; the cost grows with the variance.
        blurred = max(noise, 0.5)
        swaps = np.vectorize(math.erfc)(margins / math.sqrt(2 * blurred)) / 2
        by_margins = weights @ (swaps * (p[:, :1] - p[:, 1 : RIVALS + 1])).sum(1) * noise / blurred
        # The samples may hold hardly any ties by chance, which the divergence does not depend on.
        by_divergence = LOSS_PER_DIVERGENCE * weights @ (1 - (p**2).sum(1)) * noise / 4
        return float(max(by_margins, by_divergence) / (weights @ p[:, 0]))

    def source_score(self, expected: Sequence[Any], weights: Vector) -> float:
        are_right = [self._logits(wanted).argmax() == label for wanted, label in expected]
        return float(np.average(are_right, weights=weights))

    def difference(self, row: ClassRow) -> float:
        return row.agreement[0] if row.before != row.after else 0.0

    def class_changes(self, rows: Sequence[ClassRow]) -> list[ClassChange]:
        labels, before, after = np.array([row[:3] for row in rows]).T
        changes = []
        for label in np.unique(labels):
            own = labels == label
            shares = np.mean(before[own] == label), np.mean(after[own] == label)
            changes.append(ClassChange(class_name(self.names, label), int(own.sum()), *map(float, shares)))
        return changes


def _accuracy_ratio(was_right: Vector, is_right: Vector, weights: Vector) -> tuple[float, float]:
    """The ratio and its margin: a paired interval, with a loss and a gain added (Bonett and Price 2012)."""
    weights = weights * weights.sum() / np.sum(weights**2)
    correct, count = float(weights @ was_right), float(weights.sum())
    lost, gained = float(weights @ (was_right > is_right)), float(weights @ (was_right < is_right))
    variance = lost + gained + 2 - (lost - gained) ** 2 / (count + 2)
    return 1 + (gained - lost) / correct, Z * math.sqrt(variance) / correct


def _calibrated_odds(logits: Vector, accuracy: float, weights: Vector) -> Vector:
    """Probabilities, sharpened or flattened until the source is as sure as it is right."""
    low, high = 1e-6, 1e9
    for _ in range(24):
        sharpness = math.sqrt(low * high)
        sureness = np.average(softmax(logits * sharpness).max(1), weights=weights)
        low, high = (sharpness, high) if sureness < accuracy - 1e-9 else (low, sharpness)
    return softmax(logits * high)


def _steadied(
    ratio: float, before: Vector, chosen: NDArray[np.intp], accuracy: float, weights: Vector
) -> float:
    """A near tie's label is luck, so while few answers change, the source's odds price them."""
    odds = _calibrated_odds(before, accuracy, weights)
    by_odds = (weights @ odds[np.arange(len(odds)), chosen]) / (weights @ odds.max(1))
    changes = np.count_nonzero(chosen != before.argmax(1))
    return float(by_odds + (ratio - by_odds) * changes / (changes + CHANGES_AT_HALF_WEIGHT))
