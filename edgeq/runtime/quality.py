"""How close a variant's outputs are to its source's. Each output is an array of samples × its shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Outputs = Sequence[NDArray[Any]]
Vector = NDArray[np.float64]

Z = 1.96
PROBABILITY_FLOOR = 1e-7
VANISHED = 2.0**-120
UNLIKE_RATIO = 4.0  # one side of an axis peaks this far above the other: boxes beside scores
WORST_DIVERGENCE = 1e6
LOSS_PER_DIVERGENCE = 0.25  # a half for two classes; with many, much of it falls on hopeless ones
RIVALS = 3  # the classes that compete with the top one


@dataclass(frozen=True)
class Quality:
    value: float
    low: float
    high: float
    basis: str
    samples: int
    divergence: float


def _rows(output: NDArray[Any]) -> Vector:
    return output.reshape(len(output), -1).astype(np.float64)


def _is_distribution(output: NDArray[Any]) -> bool:
    """Sums to 1 along the last axis, allowing for what an int8 softmax rounds away."""
    if output.dtype.kind != "f" or output.ndim < 2 or output.shape[-1] < 2 or output.min() < 0:
        return False
    sums = output.sum(-1)
    return bool(sums.max() < 1.05 and sums.min() > 0.7 and np.median(sums) > 0.9)


def _distributions(output: NDArray[Any]) -> Vector:
    """As samples × positions × classes."""
    rows = np.maximum(output.reshape(len(output), -1, output.shape[-1]), PROBABILITY_FLOOR, dtype=np.float64)
    return np.asarray(rows / rows.sum(-1, keepdims=True))


def class_output(reference: Outputs, labels: NDArray[np.int64] | None) -> int | None:
    """The one output that scores classes, if the labels or its own values show that."""
    vectors = [n for n, x in enumerate(reference) if x.ndim > 1 and x[0].size == x.shape[-1]]
    if labels is None:
        return next((n for n in vectors if _is_distribution(reference[n])), None)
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


def _log_scores(output: NDArray[Any], reference: NDArray[Any], floor: float = PROBABILITY_FLOOR) -> Vector:
    """Logits, as samples × classes. One score stands for the second of two classes."""
    rows = _rows(output)
    if rows.shape[1] == 1:
        if reference.min() < 0 or reference.max() > 1:
            return np.hstack([np.zeros_like(rows), rows])
        return np.log(np.maximum(np.hstack([1 - rows, rows]), floor))
    bounded = reference.min() >= 0 and reference.max() <= 1
    return np.log(np.maximum(rows, floor)) if bounded else rows


def _predictions(output: NDArray[Any], reference: NDArray[Any]) -> NDArray[np.intp]:
    return np.asarray(_log_scores(output, reference).argmax(1))


def _softmax(logits: Vector) -> Vector:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _kl(p: Vector, q: Vector) -> Vector:
    return np.asarray(np.sum(p * np.log(np.maximum(p, 1e-300) / np.maximum(q, 1e-300)), -1))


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


def _agreements(
    reference: NDArray[Any], output: NDArray[Any], weights: Vector
) -> Iterator[tuple[float, float, float]]:
    """Agreement, its margin and the divergence, for each way of looking at one output."""
    if reference.dtype.kind not in "fc":
        same, margin = _mean_with_margin(_rows(reference == output).mean(1), weights)
        yield same, max(margin, 3 / reference.size), 1 - same
    elif _is_distribution(reference):
        p, q = _distributions(reference), _distributions(output)
        divergence = float(np.average(_kl(p, q).mean(1), weights=weights))
        # What the source thinks of the variant's answer: a swap between near ties costs little.
        chosen = np.take_along_axis(p, q.argmax(-1)[..., None], -1)[..., 0].mean(1)
        best = p.max(-1).mean(1)
        loss, margin = _mean_with_margin((best - chosen) / np.average(best, weights=weights), weights)
        # Swaps are rare events, so a few samples can miss them; the divergence bounds what they cost.
        yield 1 - loss, max(margin, min(divergence, 3 / len(weights))), divergence
        yield *_mean_with_margin(np.sqrt(p * q).sum(-1).mean(1), weights), divergence
    else:
        for part in _slices(reference):
            power = np.average(np.square(_rows(np.abs(reference[part]))).mean(1), weights=weights)
            errors = np.square(_rows(np.abs(output[part] - reference[part]))).mean(1) / (power or 1e-12)
            error, margin = _mean_with_margin(errors, weights)
            yield 1 - math.sqrt(error), math.sqrt(error + margin) - math.sqrt(error), error


def _accuracy_ratio(was_right: Vector, is_right: Vector, weights: Vector) -> tuple[float, float]:
    """The ratio and its margin: a paired interval, with a loss and a gain added (Bonett and Price 2012)."""
    weights = weights * weights.sum() / np.sum(weights**2)
    correct, count = float(weights @ was_right), float(weights.sum())
    lost, gained = float(weights @ (was_right > is_right)), float(weights @ (was_right < is_right))
    variance = lost + gained + 2 - (lost - gained) ** 2 / (count + 2)
    return 1 + (gained - lost) / correct, Z * math.sqrt(variance) / correct


def _comparable(reference: Outputs, outputs: Outputs) -> bool:
    return len(reference) == len(outputs) and all(
        a.shape == b.shape and np.isfinite(b).all() for a, b in zip(reference, outputs, strict=True)
    )


def judge(
    reference: Outputs,
    outputs: Outputs,
    labels: NDArray[np.int64] | None,
    weights: Vector,
    made_up: bool = False,
) -> Quality:
    count = len(weights)
    scored = None if labels is None else class_output(reference, labels)
    basis = "made-up inputs" if made_up else "agreement" if scored is None else "labels"
    if not _comparable(reference, outputs):
        return Quality(0.0, 0.0, 0.0, basis, count, WORST_DIVERGENCE)
    if all(np.array_equal(a, b) for a, b in zip(reference, outputs, strict=True)):
        return Quality(1.0, 1.0, 1.0, basis, count, 0.0)
    views = []
    for n, (wanted, got) in enumerate(zip(reference, outputs, strict=True)):
        if n == scored:
            before, after = _log_scores(wanted, wanted), _log_scores(got, wanted)
            ratio = _accuracy_ratio(
                1.0 * (before.argmax(1) == labels), 1.0 * (after.argmax(1) == labels), weights
            )
            views.append((*ratio, float(np.average(_kl(_softmax(before), _softmax(after)), weights=weights))))
        elif wanted.size:
            views += _agreements(wanted, got, weights)
    value, low, high = (
        round(min(max(min(v + side * margin if side else v for v, margin, _ in views), 0.0), 1.0), 4)
        for side in (0, -1, 1)
    )
    divergence = min(max(view[2] for view in views), WORST_DIVERGENCE)
    return Quality(value, low, high, basis, count, float(f"{max(divergence, 0):.4g}"))


def agreement_db(reference: Outputs, outputs: Outputs) -> float:
    """Signal to noise on the worst output, at most 200 dB."""
    if not _comparable(reference, outputs):
        return -200.0
    worst = 1e-20
    for wanted, got in zip(reference, outputs, strict=True):
        signal = wanted.astype(np.float64)
        worst = max(worst, float(np.sum((signal - got) ** 2) / (np.sum(signal**2) or 1e-12)))
    return -10 * math.log10(worst)


def _rival_noise(wanted: NDArray[Any], got: NDArray[Any], reference: NDArray[Any], weights: Vector) -> float:
    """The mean square change of the gaps between the top logit and its rivals."""
    before, after = (_log_scores(x, reference, VANISHED) for x in (wanted, got))
    ranked = np.argsort(-before)[:, : RIVALS + 1]
    before, after = (np.take_along_axis(x, ranked, 1) for x in (before, after))
    changes = np.square((after - before)[:, 1:] - (after - before)[:, :1])
    # A probability that was rounded to zero says nothing about its logit.
    known = (np.minimum(before, after)[:, 1:] != np.log(VANISHED)) * weights[:, None]
    if known.any():
        return float(np.average(changes, weights=known))
    return float(np.average(_kl(_softmax(before), _softmax(after)), weights=weights))


class Yardstick:
    """The search's smooth measure. Its noise adds up over layers, and is steady on a few samples."""

    def __init__(self, reference: Outputs, labels: NDArray[np.int64] | None, weights: Vector) -> None:
        self._reference, self._weights = reference, weights
        self._scored = class_output(reference, labels)
        if self._scored is None:
            self._scored = class_output(reference, None)

    def noise(self, outputs: Outputs) -> float:
        """For outputs on the first samples: the variance between rival logits, or the relative error."""
        count = len(outputs[0])
        reference, weights = [x[:count] for x in self._reference], self._weights[:count]
        if not _comparable(reference, outputs):
            return WORST_DIVERGENCE
        noises = [0.0]
        for n, (wanted, got) in enumerate(zip(reference, outputs, strict=True)):
            if n == self._scored:
                noises.append(_rival_noise(wanted, got, self._reference[n], weights))
            elif wanted.size:
                noises += [view[2] for view in _agreements(wanted, got, weights)]
        return min(max(noises), WORST_DIVERGENCE)

    def expected_loss(self, noise: float) -> float:
        """The quality that this much noise should cost, over all of the reference's samples."""
        if self._scored is None or not noise:
            return math.sqrt(noise)
        scores = self._reference[self._scored]
        logits = -np.sort(-_log_scores(scores, scores))
        p, margins = _softmax(logits), logits[:, :1] - logits[:, 1 : RIVALS + 1]
        # Few samples lie near a tie, so their margins are blurred; the cost grows with the variance.
        blurred = max(noise, 0.5)
        swaps = np.vectorize(math.erfc)(margins / math.sqrt(2 * blurred)) / 2
        by_margins = self._weights @ (swaps * (p[:, :1] - p[:, 1 : RIVALS + 1])).sum(1) * noise / blurred
        # The samples may hold hardly any ties by chance, which the divergence does not depend on.
        by_divergence = LOSS_PER_DIVERGENCE * self._weights @ (1 - (p**2).sum(1)) * noise / 4
        loss = max(by_margins, by_divergence) / (self._weights @ p[:, 0])
        return max(float(loss), math.sqrt(noise) * (len(self._reference) > 1))
