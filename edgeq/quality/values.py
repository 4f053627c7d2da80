"""An output of no known task, judged by how far its values move."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.scores import PROBABILITY_FLOOR, is_distribution, kl_divergence
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, Z, mean_with_margin

UNLIKE_RATIO = 4.0  # one side of an axis peaks this far above the other: boxes beside scores
FEW_COLUMNS = 16  # an output this short is several predictions
FLOAT_NOISE, HIDDEN_SPREAD = 1e-5, 0.125  # of the mean: the spreads that a relative error overlooks
FEWEST_FOR_SPREAD = 4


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


class Values(Task):
    """1 minus the relative RMS error, on the whole output and on each part that is on a scale of its own."""

    name, metric, metric_text = "unknown", "relative_error", "the relative error of its raw outputs"
    loss_power = 2

    def __init__(self, evidence: Evidence, position: int) -> None:
        super().__init__([position])
        stack = evidence.stacks[position]
        has_one_shape = evidence.has_one_shape(position)
        self._parts = [part[1:] for part in _slices(stack)] if has_one_shape else [()]
        powers = (
            np.mean(np.square(np.abs(stack[(slice(None), *part)]), dtype=float)) for part in self._parts
        )
        self._powers = np.array([power or 1e-12 for power in powers])
        # A large output is taken as one field: under a fixed camera, each of its values alone hardly varies.
        is_real = stack.dtype.kind == "f"
        self._by_column = is_real and has_one_shape and stack[0].size <= FEW_COLUMNS
        self._by_column = self._by_column and bool(stack.min() < 0 or stack.max() > 1)
        self._checks_spread = is_real and not evidence.made_up  # made-up inputs may all get one answer

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        return values_task(evidence, 0)

    def expect(self, outputs: Outputs, label: Any, seed: int) -> NDArray[Any]:
        return outputs[self.positions[0]]

    def _mean_squares(self, values: NDArray[Any]) -> Vector:
        return np.array([np.mean(np.square(np.abs(values[part])), dtype=float) for part in self._parts])

    def compare(self, expected: NDArray[Any], outputs: Outputs) -> tuple[Vector, Vector]:
        error = outputs[self.positions[0]] - expected
        columns = np.real(expected).reshape(-1, expected.size if self._by_column else 1).astype(float)
        squared_errors = np.square(np.abs(error).reshape(columns.shape), dtype=float)
        moments = np.array([columns.mean(0), np.square(columns).mean(0), squared_errors.mean(0)])
        return np.array([self._mean_squares(expected), self._mean_squares(error)]), moments

    def score(self, rows: Sequence[tuple[Vector, Vector]], weights: Vector) -> Score:
        squares, moments = (np.array(column) for column in zip(*rows, strict=True))
        scores = []
        for powers, errors in squares.transpose(2, 1, 0):
            error, margin = mean_with_margin(errors / (np.average(powers, weights=weights) or 1e-12), weights)
            scores.append(
                Score.within(1 - math.sqrt(error), math.sqrt(error + margin) - math.sqrt(error), error)
            )
        if self._checks_spread and not self.is_smooth and len(rows) >= FEWEST_FOR_SPREAD:
            scores += _explained_variance(moments, weights)
        return Score.worst(scores)

    def noise(self, expected: NDArray[Any], outputs: Outputs) -> float:
        return float(np.max(self._mean_squares(outputs[self.positions[0]] - expected) / self._powers))


def _explained_variance(moments: Vector, weights: Vector) -> Iterator[Score]:
    """R². A prediction of 1000 ± 35 that is stuck at 1000 has a small relative error, and is useless."""
    for means, squares, errors in moments.transpose(2, 1, 0):
        mean = np.average(means, weights=weights)
        variance = max(np.average(squares, weights=weights) - mean**2, 0)
        if FLOAT_NOISE * abs(mean) < math.sqrt(variance) < HIDDEN_SPREAD * abs(mean):
            unexplained, margin = mean_with_margin(errors / variance, weights)
            yield Score.within(1 - unexplained, margin + unexplained * Z * math.sqrt(2 / len(weights)), 0.0)


class Distributions(Values):
    """Probabilities at each position: what the source thinks of the variant's answer, and their overlap."""

    def compare(self, expected: NDArray[Any], outputs: Outputs) -> Any:
        return distribution_row(expected, outputs[self.positions[0]])

    def score(self, rows: Sequence[Any], weights: Vector) -> Score:
        return distribution_score(np.array(rows), weights, self.is_smooth)

    def noise(self, expected: NDArray[Any], outputs: Outputs) -> float:
        return float(self.compare(expected, outputs)[0])


class Integers(Values):
    """The share of values that are the same."""

    def compare(self, expected: NDArray[Any], outputs: Outputs) -> Any:
        return np.mean(expected == outputs[self.positions[0]]), expected.size

    def score(self, rows: Sequence[Any], weights: Vector) -> Score:
        shares, sizes = np.array(rows).T
        same, margin = mean_with_margin(shares, weights)
        return Score.within(same, max(margin, 3 / sizes.sum()), 1 - same)

    def noise(self, expected: NDArray[Any], outputs: Outputs) -> float:
        return float(1 - self.compare(expected, outputs)[0])


def distribution_row(wanted: NDArray[Any], got: NDArray[Any]) -> tuple[float, float, float, float]:
    p, q = (np.maximum(x.reshape(-1, x.shape[-1]), PROBABILITY_FLOOR, dtype=float) for x in (wanted, got))
    p, q = p / p.sum(1, keepdims=True), q / q.sum(1, keepdims=True)
    chosen = np.take_along_axis(p, q.argmax(1)[:, None], 1)
    return kl_divergence(p, q).mean(), p.max(1).mean(), chosen.mean(), np.sqrt(p * q).sum(1).mean()


def distribution_score(rows: Vector, weights: Vector, is_smooth: bool) -> Score:
    divergences, best, chosen, overlaps = rows.T
    divergence = float(np.average(divergences, weights=weights))
    by_overlap = Score.within(*mean_with_margin(overlaps, weights), divergence)
    if is_smooth:
        return by_overlap
    # A swap between near ties costs little.
    loss, margin = mean_with_margin((best - chosen) / np.average(best, weights=weights), weights)
    # Swaps are rare events, so a few samples can miss them; the divergence bounds what they cost.
    by_answer = Score.within(1 - loss, max(margin, min(divergence, 3 / len(weights))), divergence)
    return Score.worst([by_answer, by_overlap])


def values_task(evidence: Evidence, position: int) -> Values:
    stack = evidence.stacks[position]
    if stack.dtype.kind not in "fc":
        return Integers(evidence, position)
    sums_to_one = evidence.ends_in(position) != "sigmoid" and is_distribution(stack)
    return (Distributions if sums_to_one else Values)(evidence, position)
