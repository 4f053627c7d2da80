"""Where to clip a tensor: each calibrator turns its statistics into a range."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError, suggest
from edgeq.kernels.statistics import Statistics

Range = tuple[float, float]

SHRINKS = np.geomspace(1, 0.05, 40)
# A rare large activation is usually the feature that decides the answer, and new inputs reach
# further than the samples did, so `auto` charges more for clipping than for rounding.
CLIPPING_PENALTY = 4.0
PEAK_PENALTY = 4 * CLIPPING_PENALTY  # a peak stands for its neighbours too
PEAK_SHRINKS = np.geomspace(1, 0.25, 16)


@dataclass(frozen=True)
class Target:
    """The grid that a range is chosen for."""

    bits: int = 8
    symmetric: bool = False
    percentile: float = 99.99


def _step(low: NDArray[np.float64], high: NDArray[np.float64], target: Target) -> NDArray[np.float64]:
    span = 2 * np.maximum(-low, high) if target.symmetric else high - low
    return np.asarray(span / (2**target.bits - 1))


def _errors(
    statistics: Statistics, ranges: list[Range], target: Target, penalty: float
) -> NDArray[np.float64]:
    """Squared error of each range: uniform rounding noise inside it, and the overshoot outside."""
    centres, counts = statistics.histogram()
    low, high = np.array(ranges).T
    sums = np.pad(np.cumsum([counts, counts * centres, counts * centres**2], axis=1), ((0, 0), (1, 0)))
    below = sums[:, np.searchsorted(centres, low)]
    above = sums[:, -1:] - sums[:, np.searchsorted(centres, high, side="right")]
    clipping = sum(s[2] - 2 * edge * s[1] + edge**2 * s[0] for s, edge in ((below, low), (above, high)))
    rounding = (sums[0, -1] - below[0] - above[0]) * _step(low, high, target) ** 2 / 12
    return np.asarray(rounding + penalty * clipping)


def _with_zero(low: float, high: float) -> Range:
    return min(low, 0.0), max(high, 0.0)


def minmax(statistics: Statistics, target: Target) -> Range:
    return _with_zero(statistics.percentile(0), statistics.percentile(100))


def moving_average(statistics: Statistics, target: Target) -> Range:
    statistics.histogram()  # refuses an empty calibration
    return _with_zero(statistics.moving_minimum, statistics.moving_maximum)


def percentile(statistics: Statistics, target: Target) -> Range:
    low, high = _with_zero(*map(statistics.percentile, (100 - target.percentile, target.percentile)))
    return (low, high) if high > low else minmax(statistics, target)


def _clips(statistics: Statistics, target: Target) -> list[Range]:
    low, high = minmax(statistics, target)
    return [(max(low, -reach), min(high, reach)) for reach in (max(-low, high) * SHRINKS).tolist()]


def mse(statistics: Statistics, target: Target, penalty: float = 1.0) -> Range:
    def best(ranges: list[Range]) -> Range:
        return ranges[int(np.argmin(_errors(statistics, ranges, target, penalty)))]

    if target.symmetric:
        return best(_clips(statistics, target))
    low, high = minmax(statistics, target)
    _, high = best([(low, high * shrink) for shrink in SHRINKS.tolist()])
    return best([(low * shrink, high) for shrink in SHRINKS.tolist()])


def entropy_loss(statistics: Statistics, clip: Range, target: Target) -> float:
    """KL divergence, in nats, from the clipped histogram to its quantized copy (Migacz 2017)."""
    centres, counts = statistics.histogram()
    inside = (centres >= clip[0]) & (centres <= clip[1])
    if not inside.any() or clip[0] == clip[1]:
        return np.inf if counts.size else 0.0
    kept, reference = counts[inside], counts[inside]
    reference[0] += counts[centres < clip[0]].sum()
    reference[-1] += counts[centres > clip[1]].sum()
    step = _step(np.array(clip[0]), np.array(clip[1]), target)
    levels = np.rint((centres[inside] - clip[0]) / step).astype(np.intp)
    spread = np.bincount(levels, kept)[levels] / np.bincount(levels)[levels]
    # Both are shares of the whole, so that mass lost to clipping always costs.
    return float(np.sum(reference * np.log(reference / spread)) / counts.sum())


def entropy(statistics: Statistics, target: Target) -> Range:
    return min(_clips(statistics, target), key=lambda clip: entropy_loss(statistics, clip, target))


CALIBRATORS: dict[str, Callable[[Statistics, Target], Range]] = {
    "minmax": minmax,
    "moving_average": moving_average,
    "percentile": percentile,
    "entropy": entropy,
    "mse": mse,
}


def choose(statistics: Statistics, target: Target) -> tuple[str, Range]:
    """The calibrator whose range has the least error once clipping is charged extra."""
    ranges = {name: range_of(statistics, target) for name, range_of in CALIBRATORS.items()}
    errors = _errors(statistics, list(ranges.values()), target, CLIPPING_PENALTY)
    return list(ranges.items())[int(np.argmin(errors))]


def calibrate(
    statistics: Statistics,
    calibrator: str = "auto",
    bits: int = 8,
    symmetric: bool = False,
    percentile: float = 99.99,
) -> Range:
    """The range to quantize over, by a calibrator's name."""
    target = Target(bits, symmetric, percentile)
    if calibrator == "auto":
        return choose(statistics, target)[1]
    if calibrator not in CALIBRATORS:
        raise InputError(f"'{calibrator}' is not a calibrator. {suggest(calibrator, ['auto', *CALIBRATORS])}")
    return CALIBRATORS[calibrator](statistics, target)


def headroom(shape: tuple[int, ...], trust: float) -> float:
    """A factor for a tensor's range, from samples that are trusted from 0 to 1.

    A feature map holds edges and textures, which any picture has. A vector holds what was recognised,
    and reaches further for things that the samples did not show.
    """
    is_vector = math.prod(shape) == max(shape, default=1)
    return 2 - trust if is_vector else 1.0


def expected_error(statistics: Statistics, clip: Range, target: Target) -> float:
    """The mean squared error of quantizing what the statistics have seen."""
    return float(_errors(statistics, [clip], target, 1.0)[0]) / statistics.weight


def by_peaks(peaks: NDArray[np.float32], count: int, target: Target) -> Range:
    """As `mse`, from the extremes of each channel in each sample, so that no histogram is needed.

    `peaks` is samples × 2 × channels, and `count` is how many values they were taken from.
    """
    lows, highs = peaks[:, 0].reshape(-1), peaks[:, 1].reshape(-1)
    low, high = _with_zero(float(lows.min()), float(highs.max()))
    rounded = count if low < 0 else count / 2  # after a ReLU, about half are exact zeros

    def overshoot(values: NDArray[np.float32], ends: NDArray[np.float64]) -> NDArray[np.float64]:
        beyond = np.sort(values[values > ends[-1]]).astype(np.float64)[::-1]
        sums = np.pad(np.cumsum([np.ones(len(beyond)), beyond, beyond**2], axis=1), ((0, 0), (1, 0)))
        number, first, second = sums[:, np.searchsorted(-beyond, -ends)]
        return np.asarray(second - 2 * ends * first + ends**2 * number)

    bottoms, tops = low * PEAK_SHRINKS, high * PEAK_SHRINKS
    clipping = overshoot(-lows, -bottoms)[:, None] + overshoot(highs, tops)
    errors = rounded * _step(bottoms[:, None], tops, target) ** 2 / 12 + PEAK_PENALTY * clipping
    bottom, top = np.unravel_index(np.argmin(errors), errors.shape)
    return float(bottoms[bottom]), float(tops[top])
