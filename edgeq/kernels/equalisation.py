"""Factors for cross-layer equalisation: how much each channel between two layers is to grow.

Without samples this is Nagel et al. 2019. With them, the strength is the one that a noise model prefers,
between none, SmoothQuant (Xiao et al. 2022) and full equalisation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeq.kernels.channels import Channels
from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import median
from edgeq.kernels.weights import Weights

# Powers of 1/activation range and of the next layer's weight range.
STRENGTHS = ((0, 0), (0.25, 0.25), (0.5, 0), (0.5, 0.5), (0.75, 0.25), (1, 0))
HEADROOM = 1.25  # new inputs reach further than the samples did
MAX_FACTOR = 64.0


def reach_of(channels: Channels, trust: float) -> Floats:
    """How far each channel may go. One on which the two halves of the samples disagree goes further.

    A channel that narrow samples leave quiet may be the loudest in another scene, so with no trust
    every channel may go as far as any.
    """
    halves = np.maximum(-channels.lows, channels.highs)
    larger = halves.max(0)
    top = max(float(halves.max()), 1e-30)
    disagreement = larger / np.maximum(halves.min(0), top * 1e-6)
    return np.asarray(np.clip(larger * HEADROOM * np.sqrt(disagreement), top / MAX_FACTOR**trust, top))


@dataclass(frozen=True, eq=False)
class NextLayer:
    """The weights that read the channels, summed over taps, with each output in units of its own signal."""

    peaks: Floats  # groups × outputs × channels
    energy: Floats
    variance: Floats  # groups × 1 × channels
    taps: int
    reach: Floats

    @classmethod
    def of(cls, layer: Weights, channels: Channels, trust: float) -> NextLayer:
        weights = layer.by_channel()
        energy = np.einsum("gotc,gotc->goc", weights, weights)
        variance = channels.variance.reshape(len(weights), 1, -1)
        signal = (energy * variance).sum(-1, keepdims=True)
        signal += 0.05 * median(signal) + 1e-6 * signal.mean() + 1e-30
        peaks = np.maximum(weights.max(2), -weights.min(2))
        reach = reach_of(channels, trust)
        return cls(peaks / np.sqrt(signal), energy / signal, variance, weights.shape[2], reach)

    def noise(self, factors: Floats, bits: int) -> float:
        shaped = factors.reshape(self.variance.shape)
        step = (self.reach * factors).max() / 2**8
        from_activations = step**2 * (self.energy / shaped**2).sum(-1).mean()
        weight_steps = (self.peaks / shaped).max(-1) / 2 ** (bits - 1)
        from_weights = (weight_steps**2 * self.taps * (self.variance * shaped**2).sum(-1)).mean()
        return float(from_activations + from_weights)


def measured_factors(
    reaches: Sequence[Floats], readers: Sequence[NextLayer], rooms: Sequence[Floats], bits: int
) -> Floats:
    """`rooms` say how far each channel can grow before a clip, such as ReLU6, would cut it."""
    reach = np.max([part / part.max() for part in reaches], axis=0)
    weight = np.sqrt(sum(reader.energy.mean(1).reshape(-1) for reader in readers) + 1e-30)
    weight = np.maximum(weight / weight.max(), 1 / MAX_FACTOR)
    candidates: list[Floats] = []
    for by_reach, by_weight in STRENGTHS:
        factors = weight**by_weight / reach**by_reach
        factors /= (factors * reach).max()
        if rooms:  # the clip stays where it is, so a channel may only rise
            factors = np.maximum(np.minimum(factors, np.min(rooms, axis=0)), 1)
        candidates.append(factors.astype(np.float32))
    return min(candidates, key=lambda factors: sum(reader.noise(factors, bits) for reader in readers))


def data_free_factors(writers: Sequence[Weights], readers: Sequence[Weights]) -> Floats:
    written = np.max([np.abs(writer.matrix).max(1) for writer in writers], axis=0)
    read = np.max([np.abs(reader.by_channel()).max((1, 2)).reshape(-1) for reader in readers], axis=0)
    live = (written > 0) & (read > 0)
    factors = np.sqrt(np.where(live, read, 1) / np.where(live, written, 1))
    return np.asarray(factors.clip(1 / MAX_FACTOR, MAX_FACTOR), np.float32)
