"""Speech and other sound that a model makes. Its phase and exact timing are free, so spectra are compared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin, takes_tokens

WINDOW, HOP, BANDS = 1024, 256, 80
MOST_FRAMES = 2000  # aligning takes time in their square
MEL_BEND = 700 / 11025  # of the highest frequency, as at 22 kHz. Models do not state their rate
RANGE_DB = 80  # under the source's loudest band, nothing counts as heard
FEWEST_VALUES, LOUDEST = 4000, 2.0  # a quarter of a second, and what may overshoot full scale
LEAST_SMOOTHNESS = 0.3  # the correlation of neighbouring values, which a long vector of features lacks
NEPERS_PER_DB = math.log(10) / 20


class Sound(NamedTuple):
    decibels: NDArray[np.float32]  # frames × bands
    length: int
    hop: int
    floor: float


@cache
def _mel_filters() -> Vector:
    """Frequencies × bands."""
    mels = np.log1p(np.linspace(0, 1, WINDOW // 2 + 1) / MEL_BEND)
    distances = mels[:, None] / mels[-1] * (BANDS + 1) - np.arange(1, BANDS + 1)
    return np.asarray(np.maximum(1 - np.abs(distances), 0))


def _band_powers(wave: NDArray[Any], hop: int) -> Vector:
    padded = np.pad(wave.ravel().astype(float), WINDOW // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::hop]
    return np.asarray(np.square(np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))) @ _mel_filters())


def _aligned_error(wanted: NDArray[Any], got: NDArray[Any]) -> float:
    """The mean distance in dB, by dynamic time warping: each frame moves 0, 1 or 2 frames on in the other."""
    totals = np.full(len(got) + 2, np.inf)  # the first two stand before its start
    totals[1] = 0
    for frame in wanted:
        best = np.minimum(np.minimum(totals[2:], totals[1:-1]), totals[:-2])
        totals[1], totals[2:] = np.inf, best + np.abs(got - frame).mean(1)
    last_reached = totals[np.isfinite(totals)][-1]
    return float(last_reached / len(wanted))


def _may_be_a_wave(port: Port, length: int) -> bool:
    is_real = port.dtype.kind == "f" or bool(port.scale)
    size = math.prod(port.shape)
    return is_real and (
        size == length
        or (size == 1 and bool(port.free_axes))
        or max(port.shape, default=0) == size >= FEWEST_VALUES
    )


def is_a_voice(inputs: Sequence[Port], outputs: Sequence[Port], last_operator: str | None) -> bool:
    """Told without running it: tokens go in, and one run of values within ±1 comes out, of any length."""
    is_one_run = len(outputs) == 1 and math.prod(outputs[0].shape) == 1 and bool(outputs[0].free_axes)
    return takes_tokens(inputs) and is_one_run and last_operator == "tanh"


def _sounds_like_a_wave(waves: Sequence[NDArray[Any]]) -> bool:
    joined = np.concatenate([wave.ravel() for wave in waves])
    if max(wave.size for wave in waves) < FEWEST_VALUES or np.abs(joined).max() > LOUDEST:
        return False
    swing = joined.std()
    is_centred = abs(joined.mean()) < swing / 2 and joined.min() < -swing
    return bool(is_centred and joined[1:] @ joined[:-1] > LEAST_SMOOTHNESS * (joined @ joined))


class Speech(Task):
    """Quality is 10^(−error/20) for a mean log-mel error in dB, less any change of length."""

    name, metric = "signal", "spectrum"
    metric_text = "the error of its spectrum (0.9 is 0.9 dB, 0.99 is 0.09 dB)"
    loss_power, takes_any_length = 2, True

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        waves = [answer[0] for answer in evidence.answers]
        if not all(wave.dtype.kind == "f" and max(wave.shape, default=0) == wave.size for wave in waves):
            return None
        if any(_may_be_a_wave(port, waves[0].size) for port in evidence.inputs):
            return None  # it cleans a sound, and must keep its waveform
        is_long = max(wave.size for wave in waves) >= WINDOW
        return cls([0]) if (asked and is_long) or _sounds_like_a_wave(waves) else None

    def expect(self, outputs: Outputs, label: Any, seed: int) -> Sound:
        wave = outputs[self.positions[0]]
        powers = _band_powers(wave, hop := max(HOP, wave.size // MOST_FRAMES))
        floor = max(powers.max() * 10 ** (-RANGE_DB / 10), 1e-12)
        return Sound((10 * np.log10(powers + floor)).astype(np.float32), wave.size, hop, floor)

    def compare(self, expected: Sound, outputs: Outputs) -> float:
        """The error in nepers, which is the share that it loses while that is small."""
        wave = outputs[self.positions[0]]
        decibels = 10 * np.log10(_band_powers(wave, expected.hop) + expected.floor)
        stretch = abs(math.log((wave.size + 1) / (expected.length + 1)))  # which aligning would hide
        return NEPERS_PER_DB * _aligned_error(expected.decibels, decibels.astype(np.float32)) + stretch

    def score(self, rows: Sequence[float], weights: Vector) -> Score:
        error, margin = mean_with_margin(np.array(rows), weights)
        value, low, high = (math.exp(-max(each, 0)) for each in (error, error + margin, error - margin))
        return Score(value, low, high, error**2)

    def noise(self, expected: Sound, outputs: Outputs) -> float:
        return self.compare(expected, outputs) ** 2
