"""Cross-layer equalisation: scale each channel up in the layer that makes it, and down in the next.

The function stays the same, but an activation's one scale then suits all of its channels. Without
samples this is Nagel et al. 2019; with them, the strength is the one a noise model prefers, between
none, SmoothQuant (Xiao et al. 2022) and full equalisation.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import median
from edgeq.quantizer.tflite.graph.observe import Channels
from edgeq.quantizer.tflite.graph.operators import (
    NO_ACTIVATION,
    RELU,
    RELU6,
    Role,
    fused_activation,
    operand_positions,
    row_of,
)
from edgeq.quantizer.tflite.graph.weights import (
    bias_of,
    by_input_channel,
    data_of,
    matrix_of,
    matrix_shape,
    shares_weights,
    with_constants,
)

# Powers of 1/activation range and of the next layer's weight range.
STRENGTHS = ((0, 0), (0.25, 0.25), (0.5, 0), (0.5, 0.5), (0.75, 0.25), (1, 0))
HEADROOM = 1.25  # new inputs reach further than the samples did
MAX_FACTOR = 64.0


@dataclass(frozen=True)
class Stream:
    """Tensors whose channels must be scaled together, with the layers on either side."""

    tensors: list[Tensor]
    writers: list[Operator]
    readers: list[Operator]


def _is_scalable(graph: Graph, operator: Operator) -> bool:
    row = row_of(operator)
    return row is not None and row.role is Role.WEIGHTED and not shares_weights(graph, operator)


def _carried(operator: Operator) -> list[Tensor]:
    """The tensors of an operator that keeps channels apart and in place; none if it does not."""
    row = row_of(operator)
    if not row or not row.channelwise or fused_activation(operator) not in (NO_ACTIVATION, RELU):
        return []
    tensors = [*filter(None, map(operator.input, operand_positions(operator))), *operator.outputs]
    if operator.kind == "MEAN":
        axes, rank = operator.operands[-1].data, len(tensors[0].shape)
        if axes is None or rank - 1 in axes.reshape(-1) % max(rank, 1):
            return []
    alike = all(t.is_float_activation and t.shape[-1:] == tensors[0].shape[-1:] for t in tensors)
    return tensors if alike else []


def _streams(graph: Graph) -> Iterator[Stream]:
    seen: set[Tensor] = set()
    for first in graph.operators:
        if not _is_scalable(graph, first) or first.outputs[0] in seen:
            continue
        stream, closed = Stream([first.outputs[0]], [], []), True
        seen.add(first.outputs[0])
        for tensor in stream.tensors:
            writer = graph.producers.get(tensor)
            closed &= writer is not None and tensor not in graph.outputs
            for operator in filter(None, (writer, *graph.consumers[tensor])):
                if carried := _carried(operator):
                    stream.tensors.extend(t for t in dict.fromkeys(carried) if t not in seen)
                    seen.update(carried)
                elif not _is_scalable(graph, operator):
                    closed = False
                elif operator is writer:
                    closed &= fused_activation(operator) in (NO_ACTIVATION, RELU, RELU6)
                    closed &= tensor.shape[-1:] == matrix_shape(operator)[:1]
                    stream.writers.append(operator)
                else:
                    closed &= by_input_channel(operator) is not None
                    stream.readers.append(operator)
        if closed and stream.readers:
            yield stream


def _weights_by_channel(reader: Operator) -> Floats:
    weights = by_input_channel(reader)
    assert weights is not None
    return weights


def _reach(channels: Channels, trust: float) -> Floats:
    """How far each channel may go. One on which the two halves of the samples disagree goes further.

    A channel that narrow samples leave quiet may be the loudest in another scene, so with no trust
    every channel may go as far as any.
    """
    halves = np.maximum(-channels.lows, channels.highs)
    larger, top = halves.max(0), max(float(halves.max()), 1e-30)
    disagreement = larger / np.maximum(halves.min(0), top * 1e-6)
    return np.asarray(np.clip(larger * HEADROOM * np.sqrt(disagreement), top / MAX_FACTOR**trust, top))


@dataclass(frozen=True, eq=False)
class _Reader:
    """A layer's weights, summed over its taps, with each output in units of its own signal."""

    peaks: Floats  # groups × outputs × channels
    energy: Floats
    variance: Floats  # groups × 1 × channels
    taps: int
    reach: Floats

    @classmethod
    def of(cls, operator: Operator, channels: Channels, trust: float) -> _Reader:
        weights = _weights_by_channel(operator)
        energy = np.einsum("gotc,gotc->goc", weights, weights)
        variance = channels.variance.reshape(len(weights), 1, -1)
        signal = (energy * variance).sum(-1, keepdims=True)
        signal += 0.05 * median(signal) + 1e-6 * signal.mean() + 1e-30
        peaks = np.maximum(weights.max(2), -weights.min(2))
        reach = _reach(channels, trust)
        return cls(peaks / np.sqrt(signal), energy / signal, variance, weights.shape[2], reach)

    def noise(self, factors: Floats, bits: int) -> float:
        shaped = factors.reshape(self.variance.shape)
        step = (self.reach * factors).max() / 2**8
        from_activations = step**2 * (self.energy / shaped**2).sum(-1).mean()
        weight_steps = (self.peaks / shaped).max(-1) / 2 ** (bits - 1)
        return float(
            from_activations + (weight_steps**2 * self.taps * (self.variance * shaped**2).sum(-1)).mean()
        )


def _measured_factors(
    stream: Stream, observed: Mapping[Tensor, Channels], bits: int, trust: float
) -> Floats | None:
    if not all(np.isfinite(observed[tensor].power).all() for tensor in stream.tensors):
        return None
    reaches = [_reach(observed[tensor], trust) for tensor in stream.tensors]
    reach = np.max([part / part.max() for part in reaches], axis=0)
    readers = [_Reader.of(operator, observed[data_of(operator)], trust) for operator in stream.readers]
    weight = np.sqrt(sum(reader.energy.mean(1).reshape(-1) for reader in readers) + 1e-30)
    weight = np.maximum(weight / weight.max(), 1 / MAX_FACTOR)
    # ReLU6 clips at 6 whatever the factor, so a channel may only rise, and only while it stays below.
    capped = [_reach(observed[w.outputs[0]], trust) for w in stream.writers if fused_activation(w) == RELU6]
    candidates: list[Floats] = []
    for by_reach, by_weight in STRENGTHS:
        factors = weight**by_weight / reach**by_reach
        factors /= (factors * reach).max()
        if capped:
            factors = np.maximum(np.minimum(factors, 6 / np.max(capped, axis=0)), 1)
        candidates.append(factors.astype(np.float32))
    return min(candidates, key=lambda factors: sum(reader.noise(factors, bits) for reader in readers))


def _data_free_factors(stream: Stream, current: Mapping[Operator, Operator]) -> Floats | None:
    if any(fused_activation(writer) == RELU6 for writer in stream.writers):
        return None
    written = np.max([np.abs(matrix_of(current[writer])).max(1) for writer in stream.writers], axis=0)
    read = np.max(
        [np.abs(_weights_by_channel(current[r])).max((1, 2)).reshape(-1) for r in stream.readers], axis=0
    )
    live = (written > 0) & (read > 0)
    factors = np.sqrt(np.where(live, read, 1) / np.where(live, written, 1))
    return np.asarray(factors.clip(1 / MAX_FACTOR, MAX_FACTOR), np.float32)


def equalise(
    graph: Graph, observed: Mapping[Tensor, Channels] | None, weight_bits: int, trust: float = 1.0
) -> tuple[Graph, dict[Tensor, Floats]]:
    """The equalised graph, and the factors by which its activations grew."""
    current = {operator: operator for operator in graph.operators}
    grown: dict[Tensor, Floats] = {}
    for stream in _streams(graph):
        factors = (
            _measured_factors(stream, observed, weight_bits, trust)
            if observed
            else _data_free_factors(stream, current)
        )
        if factors is None or (factors == 1).all():
            continue
        grown |= dict.fromkeys(stream.tensors, factors)
        for writer in stream.writers:
            operator, bias = current[writer], bias_of(current[writer])
            scaled_bias = None if bias is None else bias * factors
            current[writer] = with_constants(operator, matrix_of(operator) * factors[:, None], scaled_bias)
        for reader in stream.readers:
            weights = _weights_by_channel(current[reader])
            weights = weights / factors.reshape(len(weights), 1, 1, -1)
            current[reader] = with_constants(current[reader], weights.reshape(matrix_shape(reader)), None)
    return graph.with_operators(current.values()), grown
