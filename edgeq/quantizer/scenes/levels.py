"""Sound and other real values at other levels, and with noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import quantiles
from edgeq.quantizer.scenes.alterations import Alter, Alterations, noise_like, shortfall

LOOKED_AT, VALUES_LOOKED_AT = 64, 20_000  # samples, and values of each
MOST_COLUMNS = 63  # a longer last axis holds one quantity, such as a spectrum
FEWEST_LEVELS = 4  # a column with fewer distinct values is a flag or a mask
FAR_FROM_ZERO = 2.0  # in deviations. Such a column, like a pressure of 1000 ± 35, swings about its mean
SHORTEST_WAVE = 128
# A microphone's level moves far more than features do, which are often logarithms or standardised.
WAVE_GAIN, FEATURE_GAIN = 3.0, 1.5
PEAKS = 0.25, 0.03  # of full scale: loud enough for a recording, and far too quiet
LEVEL_RATIOS = 3.0, 1.3  # of the loudest recordings to the quietest: enough, and far too alike
MOST_GAIN = 30.0
ADDED_NOISE = 0.1  # of the values' swing: 20 dB under it


@dataclass(frozen=True, eq=False)
class Swing:
    """How one input's values move. Each array has an entry for each column."""

    port: Port
    centre: Floats
    size: Floats  # the RMS distance from the centre; 0 for a column that is left as it is
    low: float  # values that keep within the usual bounds stay within them
    high: float
    peak: float
    level_ratio: float
    is_wave: bool

    def altered(self, values: NDArray[Any], gain: float, noise: float, seed: int) -> NDArray[Any]:
        rows = self.port.decode(values).reshape(-1, len(self.centre))
        moved = self.centre + gain * (rows - self.centre) + noise * self.size * noise_like(rows, seed)
        moved = np.where(self.size > 0, moved.clip(self.low, self.high), rows)
        return replace(self.port, shape=values.shape).encode(moved.reshape(values.shape))

    @property
    def gain(self) -> float:
        return WAVE_GAIN if self.is_wave else FEATURE_GAIN


def _swing(port: Port, arrays: Sequence[NDArray[Any]]) -> Swing | None:
    """None for an input that has no level: tokens, flags and constants."""
    if not (port.dtype.kind == "f" or port.scale) or not all(each.size for each in arrays):
        return None
    lengths = {next((n for n in reversed(each.shape) if n > 1), 1) for each in arrays}
    length = lengths.pop() if len(lengths) == 1 and len(port.shape) - 1 not in port.free_axes else 0
    columns = length if 0 < length <= MOST_COLUMNS else 1
    parts = [port.decode(each).reshape(-1, columns) for each in arrays]
    parts = [part[:: 1 + part.size // VALUES_LOOKED_AT].astype(np.float64) for part in parts]
    rows = np.concatenate(parts)
    levels = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    if levels.max() < FEWEST_LEVELS:
        return None
    mean, deviation = rows.mean(0), rows.std(0)
    centre = np.where(np.abs(mean) > FAR_FROM_ZERO * deviation, mean, 0)
    size = np.sqrt(np.square(rows - centre).mean(0)) * (levels >= FEWEST_LEVELS)
    peak = float(np.abs(rows).max())
    is_long = arrays[0].size >= SHORTEST_WAVE and max(arrays[0].shape) == arrays[0].size
    is_wave = is_long and peak <= 1 and bool(np.abs(mean).max() < 0.1 * deviation.max())
    high = 1.0 if peak <= 1 else np.inf
    quiet, loud = quantiles(np.sqrt([np.square(part).mean() for part in parts]), 0.1, 0.9)
    low = 0.0 if rows.min() >= 0 else -high
    return Swing(port, centre, size, low, high, peak, loud / max(quiet, 1e-30), is_wave)


class Levels(Alterations):
    def __init__(self, ports: Sequence[Port], samples: Samples) -> None:
        columns = list(zip(*samples.first(LOOKED_AT), strict=True))
        own = (n for n in range(len(ports)) if n not in (*samples.carried, *samples.made_up_inputs))
        self._swings = {n: swing for n in own if (swing := _swing(ports[n], columns[n]))}

    @property
    def conditions(self) -> Mapping[str, Alter]:
        if not self._swings:
            return {}
        return {
            "a lower level": partial(self._at, -1, 0),
            "a higher level": partial(self._at, 1, 0),
            "added noise": partial(self._at, 0, ADDED_NOISE),
        }

    def _at(self, steps: int, noise: float, inputs: Inputs, seed: int) -> Inputs:
        altered = list(inputs)
        for n, swing in self._swings.items():
            altered[n] = swing.altered(inputs[n], swing.gain**steps, noise, seed)
        return altered

    def widen(self, inputs: Inputs, seed: int) -> Inputs:
        """At a random level up to full scale, or a little past the one that is checked."""
        random, altered = RandomState(seed), list(inputs)
        power, noise = random.uniform(-0.5, 1), random.uniform(0, 0.3)
        for n, swing in self._swings.items():
            most = 1.25 * swing.gain
            if swing.is_wave:
                most = min(max(most, 1 / swing.peak), MOST_GAIN)
            altered[n] = swing.altered(inputs[n], most**power, noise * most**power, seed)
        return altered

    def narrowness(self, samples: Samples) -> float:
        """Only a waveform has a full scale, which tells how much of the world the samples leave out."""
        waves = [swing for swing in self._swings.values() if swing.is_wave]
        quiet = (shortfall(wave.peak, *PEAKS) for wave in waves)
        alike = (shortfall(wave.level_ratio, *LEVEL_RATIOS) for wave in waves)
        return max((*quiet, *alike), default=0.0)
