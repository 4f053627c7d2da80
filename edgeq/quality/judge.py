"""How close a variant's outputs are to its source's. Each output is an array of samples × its shape."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.card import MADE_UP
from edgeq.quality.scores import (
    PROBABILITY_FLOOR,
    Outputs,
    Vector,
    as_rows,
    class_output,
    is_distribution,
    kl_divergence,
    log_scores,
    softmax,
)
from edgeq.runtime.outputs import comparable

Z = 1.96
CHANGES_AT_HALF_WEIGHT = 25  # changed answers, at which their labels count as much as the source's odds
UNLIKE_RATIO = 4.0  # one side of an axis peaks this far above the other: boxes beside scores
WORST_DIVERGENCE = 1e6
FEW_COLUMNS = 16  # an output this short is several predictions
FLOAT_NOISE, HIDDEN_SPREAD = 1e-5, 0.125  # of the mean: the spreads that a relative error overlooks
FEWEST_FOR_SPREAD = 4


@dataclass(frozen=True)
class Quality:
    value: float
    low: float
    high: float
    basis: str
    samples: int
    divergence: float

    @classmethod
    def none(cls) -> Quality:
        return cls(0.0, 0.0, 0.0, "", 0, WORST_DIVERGENCE)


class View(NamedTuple):
    """One way of looking at one output."""

    value: float
    low: float
    high: float
    divergence: float


def _view(value: float, margin: float, divergence: float) -> View:
    return View(value, value - margin, value + margin, divergence)


def _distributions(output: NDArray[Any]) -> Vector:
    """As samples × positions × classes."""
    rows = np.maximum(output.reshape(len(output), -1, output.shape[-1]), PROBABILITY_FLOOR, dtype=np.float64)
    return np.asarray(rows / rows.sum(-1, keepdims=True))


def _slices(output: NDArray[Any], depth: int = 2) -> Iterator[tuple[slice, ...]]:
    """The whole output, and the parts that are on a far smaller scale than their neighbours."""
    whole = (slice(None),) * output.ndim
    yield whole
    magnitude = np.abs(output)
    for axis in range(1, output.ndim) if depth else ():
        peaks = magnitude.max(tuple(n for n in range(output.ndim) if n != axis))
        for flip in (1, -1) if len(peaks) > 1 else ():
            ordered = peaks[::flip]
            small = np.maximum.accumulate(ordered)[:-1]
            large = np.minimum.accumulate(ordered[::-1])[::-1][1:]
            cuts = np.flatnonzero((large > UNLIKE_RATIO * small) & (small > 0)) + 1
            # One quiet column among many is a rare feature, not another kind of value.
            for cut in cuts[cuts * 16 >= len(peaks)][-depth:]:
                part = (*whole[:axis], slice(cut) if flip == 1 else slice(-cut, None))
                if np.count_nonzero(output[part]) * 2 > output[part].size:
                    yield part


def _mean_with_margin(values: Vector, weights: Vector) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    count = weights.sum() ** 2 / np.sum(weights**2)
    if count < 1.5:
        return mean, math.inf
    spread = math.sqrt(np.average((values - mean) ** 2, weights=weights) / (count - 1))
    return mean, (Z + 3 / (count - 1)) * spread  # close to Student's t


def agreements(reference: NDArray[Any], output: NDArray[Any], weights: Vector) -> Iterator[View]:
    if reference.dtype.kind not in "fc":
        same, margin = _mean_with_margin(as_rows(reference == output).mean(1), weights)
        yield _view(same, max(margin, 3 / reference.size), 1 - same)
    elif is_distribution(reference):
        p, q = _distributions(reference), _distributions(output)
        divergence = float(np.average(kl_divergence(p, q).mean(1), weights=weights))
        # What the source thinks of the variant's answer: a swap between near ties costs little.
        chosen = np.take_along_axis(p, q.argmax(-1)[..., None], -1)[..., 0].mean(1)
        best = p.max(-1).mean(1)
        loss, margin = _mean_with_margin((best - chosen) / np.average(best, weights=weights), weights)
        # Swaps are rare events, so a few samples can miss them; the divergence bounds what they cost.
        yield _view(1 - loss, max(margin, min(divergence, 3 / len(weights))), divergence)
        yield _view(*_mean_with_margin(np.sqrt(p * q).sum(-1).mean(1), weights), divergence)
    else:
        for part in _slices(reference):
            power = np.average(np.square(as_rows(np.abs(reference[part]))).mean(1), weights=weights)
            errors = np.square(as_rows(np.abs(output[part] - reference[part]))).mean(1) / (power or 1e-12)
            error, margin = _mean_with_margin(errors, weights)
            yield _view(1 - math.sqrt(error), math.sqrt(error + margin) - math.sqrt(error), error)


def _explained_variance(reference: NDArray[Any], output: NDArray[Any], weights: Vector) -> Iterator[View]:
    """R². A prediction of 1000 ± 35 that is stuck at 1000 has a small relative error, and is useless."""
    if reference.dtype.kind != "f" or len(reference) < FEWEST_FOR_SPREAD or is_distribution(reference):
        return
    wanted = as_rows(reference)
    errors = np.square(as_rows(output) - wanted)
    # A large output is taken as one field: under a fixed camera, each of its values alone hardly varies.
    separate = wanted.shape[1] <= FEW_COLUMNS and (wanted.min() < 0 or wanted.max() > 1)
    for part in [[n] for n in range(wanted.shape[1])] if separate else [slice(None)]:
        mean = np.average(wanted[:, part].mean(1), weights=weights)
        variance = np.average(np.square(wanted[:, part] - mean).mean(1), weights=weights)
        if FLOAT_NOISE * abs(mean) < math.sqrt(variance) < HIDDEN_SPREAD * abs(mean):
            unexplained, margin = _mean_with_margin(errors[:, part].mean(1) / variance, weights)
            yield _view(1 - unexplained, margin + unexplained * Z * math.sqrt(2 / len(weights)), 0.0)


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


def _steadied(ratio: float, before: Vector, after: Vector, accuracy: float, weights: Vector) -> float:
    """A near tie's label is luck, so while few answers change, the source's odds price them."""
    odds, chosen = _calibrated_odds(before, accuracy, weights), after.argmax(1)
    by_odds = (weights @ odds[np.arange(len(odds)), chosen]) / (weights @ odds.max(1))
    changes = np.count_nonzero(chosen != before.argmax(1))
    return float(by_odds + (ratio - by_odds) * changes / (changes + CHANGES_AT_HALF_WEIGHT))


def _accuracy_kept(
    before: Vector, after: Vector, labels: NDArray[np.int64], weights: Vector, steady: bool
) -> View:
    was_right, is_right = (1.0 * (logits.argmax(1) == labels) for logits in (before, after))
    ratio, margin = _accuracy_ratio(was_right, is_right, weights)
    value = ratio
    if steady and (before.argmax(1) != after.argmax(1)).any():
        value = _steadied(ratio, before, after, np.average(was_right, weights=weights), weights)
    divergence = float(np.average(kl_divergence(softmax(before), softmax(after)), weights=weights))
    low, high = ratio - margin, ratio + margin
    return View(min(max(value, low), high), low, high, divergence)


def judge(
    reference: Outputs,
    outputs: Outputs,
    labels: NDArray[np.int64] | None,
    weights: Vector,
    made_up: bool = False,
    steady: bool = False,
) -> Quality:
    """With `steady`, accuracy is estimated for unseen samples; without, it is counted on these."""
    count = len(weights)
    scored = None if labels is None else class_output(reference, labels)
    basis = MADE_UP if made_up else "agreement" if scored is None else "labels"
    if not comparable(reference, outputs):
        return Quality(0.0, 0.0, 0.0, basis, count, WORST_DIVERGENCE)
    if all(np.array_equal(a, b) for a, b in zip(reference, outputs, strict=True)):
        return Quality(1.0, 1.0, 1.0, basis, count, 0.0)
    views = []
    for n, (wanted, got) in enumerate(zip(reference, outputs, strict=True)):
        if n == scored:
            assert labels is not None
            before, after = log_scores(wanted, wanted), log_scores(got, wanted)
            views.append(_accuracy_kept(before, after, labels, weights, steady))
        elif wanted.size:
            views += agreements(wanted, got, weights)
            # Made-up inputs may all get much the same answer.
            views += () if made_up else _explained_variance(wanted, got, weights)
    values, lows, highs, divergences = zip(*views, strict=True)
    value, low, high = (round(min(max(min(each), 0.0), 1.0), 4) for each in (values, lows, highs))
    divergence = min(max(divergences), WORST_DIVERGENCE)
    return Quality(value, low, high, basis, count, float(f"{max(divergence, 0):.4g}"))
