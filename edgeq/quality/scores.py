"""A classifier's outputs, read as logits and probabilities."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.statistics import median
from edgeq.quality.task import Outputs, Vector

PROBABILITY_FLOOR = 1e-7


def as_rows(output: NDArray[Any]) -> Vector:
    return output.reshape(len(output), -1).astype(np.float64)


def is_distribution(output: NDArray[Any]) -> bool:
    """Sums to 1 along the last axis, allowing for what an int8 softmax rounds away."""
    if output.dtype.kind != "f" or output.ndim < 2 or output.shape[-1] < 2 or output.min() < 0:
        return False
    sums = output.sum(-1)
    return bool(sums.max() < 1.05 and sums.min() > 0.7 and median(sums) > 0.9)


def class_output(reference: Outputs, labels: NDArray[np.int64] | None) -> int | None:
    """The one output that scores classes, if the labels or its own values show that."""
    vectors = [n for n, x in enumerate(reference) if x.ndim > 1 and x[0].size == x.shape[-1]]
    if labels is None:
        return next((n for n in vectors if is_distribution(reference[n])), None)
    fitting = [n for n in vectors if max(reference[n].shape[-1], 2) > labels.max()]
    best = max(
        fitting, key=lambda n: np.mean(_predictions(reference[n], reference[n]) == labels), default=None
    )
    if best is None:
        return None
    # Labels that the source gets right no more often than chance belong to some other numbering.
    correct = np.sum(_predictions(reference[best], reference[best]) == labels)
    by_chance = len(labels) / max(reference[best].shape[-1], 2)
    return best if correct > by_chance + math.sqrt(by_chance) else None


def log_scores(output: NDArray[Any], reference: NDArray[Any], floor: float = PROBABILITY_FLOOR) -> Vector:
    """Logits, as samples × classes. One score stands for the second of two classes."""
    rows = as_rows(output)
    if rows.shape[1] == 1:
        if reference.min() < 0 or reference.max() > 1:
            return np.hstack([np.zeros_like(rows), rows])
        return np.log(np.maximum(np.hstack([1 - rows, rows]), floor))
    bounded = reference.min() >= 0 and reference.max() <= 1
    return np.log(np.maximum(rows, floor)) if bounded else rows


def _predictions(output: NDArray[Any], reference: NDArray[Any]) -> NDArray[np.intp]:
    return np.asarray(log_scores(output, reference).argmax(1))


def softmax(logits: Vector) -> Vector:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def kl_divergence(p: Vector, q: Vector) -> Vector:
    return np.asarray(np.sum(p * np.log(np.maximum(p, 1e-300) / np.maximum(q, 1e-300)), -1))


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -80, 80))))


def is_bounded(values: NDArray[Any]) -> bool:
    """Within 0..1, allowing for a quantized output's last step."""
    return bool(values.size and values.min() >= -0.01 and values.max() <= 1.01)
