"""Run the float graph on the real interpreter and record what its activations hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.samples import Samples
from edgeq.formats.tflite.graph import Graph, Model, Tensor
from edgeq.formats.tflite.writer import serialise
from edgeq.kernels.linear import Floats
from edgeq.kernels.parallel import in_threads
from edgeq.kernels.statistics import Statistics
from edgeq.progress import Progress
from edgeq.quantizer.tflite.graph.operators import RELU, RELU6, fused_activation, row_of
from edgeq.runtime.interpreter import Session

HISTOGRAM_VALUES = 12_000  # of each tensor, from each sample
MOMENT_ROWS = 64
WATCHED_BYTES = 350_000_000
WORTH_THREADS = 50_000  # values in a tensor; with fewer, threads mostly wait for the interpreter's lock
KEPT_PEAKS = 160  # samples; later ones are merged into the last, so that memory stays flat
SETTLING_SAMPLES = 64  # between two looks at the ranges
SETTLED_GROWTH = 0.03  # ranges that widen by less than this share between two looks have settled
WIDE_ROW = 1024  # NumPy reduces wide rows many times faster than narrow ones


@dataclass(frozen=True)
class Context:
    """What every pass that runs a graph needs."""

    model: Model
    threads: int
    progress: Callable[[Progress], None]

    def session(self, graph: Graph, inputs: Sequence[NDArray[Any]]) -> Session:
        """Sized for these inputs: where a size is free, the file's own shapes need not even fit together."""
        return Session(serialise(self.model.scratch(graph)), self.threads, shapes=[x.shape for x in inputs])


@dataclass(eq=False)
class Channels:
    """Along a tensor's last axis. Extremes are kept for the odd and the even samples apart."""

    lows: Floats  # 2 × channels
    highs: Floats
    mean: Floats
    power: Floats  # the mean square
    count: int = 0  # of the values seen
    peaks: list[Floats] = field(default_factory=list)  # each sample's lows and highs

    @property
    def range(self) -> tuple[float, float]:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def variance(self) -> Floats:
        return np.asarray(np.maximum(self.power - self.mean**2, 0))

    def times(self, factors: Floats) -> Channels:
        lows, highs = self.lows * factors, self.highs * factors
        return Channels(lows, highs, self.mean * factors, self.power * factors**2, self.count)


def activations(graph: Graph) -> list[Tensor]:
    """The float activations that a quantizable operator reads or writes."""
    used = (
        t for operator in graph.operators if row_of(operator) for t in (*operator.operands, *operator.outputs)
    )
    return [tensor for tensor in dict.fromkeys(used) if tensor.is_float_activation]


def _run_samples(
    context: Context, graph: Graph, samples: Samples, tensors: Sequence[Tensor], stage: str
) -> Iterator[tuple[int, Callable[[Tensor], NDArray[Any]]]]:
    """After each sample, a way to look at any of `tensors`. As outputs they keep XNNPACK on."""
    inner = [tensor for tensor in tensors if tensor not in graph.inputs]
    outputs = {tensor: n for n, tensor in enumerate(dict.fromkeys((*inner, *graph.outputs)))}
    session = context.session(replace(graph, outputs=tuple(outputs)), samples.inputs(0))
    inputs: list[NDArray[Any]] = []

    def look(tensor: Tensor) -> NDArray[Any]:
        return inputs[graph.inputs.index(tensor)] if tensor in graph.inputs else session.peek(outputs[tensor])

    for number in range(len(samples)):
        context.progress(Progress(stage, number, len(samples)))
        inputs = samples.inputs(number)
        session.invoke(inputs)
        yield number, look


def _portions(graph: Graph) -> Iterator[tuple[Graph, list[Tensor]]]:
    """Watched tensors are held at once, so many large ones take several runs, each only as far as needed."""
    tensors, portion, size_bytes = activations(graph), [], 0
    for tensor in tensors:
        portion.append(tensor)
        size_bytes += 4 * tensor.size
        is_full = size_bytes > WATCHED_BYTES and tensor in graph.producers and tensor is not tensors[-1]
        if is_full and not graph.has_state:
            end = 1 + max(graph.operators.index(graph.producers[t]) for t in portion if t in graph.producers)
            yield Graph(graph.operators[:end], graph.inputs, ()), portion
            portion, size_bytes = [], 0
    yield graph, portion


def _record(channels: Channels, values: Floats, half: int, share: float, is_rectified: bool) -> None:
    width = len(channels.mean)
    channels.count += values.size
    if not values.size:
        return
    if values.size % width:  # a last axis whose size is set at run time has no channels
        values = np.repeat([[values.min()], [values.max()]], width, axis=1)
    rows = values.reshape(-1, width)
    fold = math.gcd(len(rows), 1 << (WIDE_ROW // width).bit_length())
    wide = rows.reshape(-1, fold * width)
    peaks = np.zeros((2, width), np.float32)
    if not is_rectified:
        wide.min(0).reshape(fold, width).min(0, out=peaks[0])
    wide.max(0).reshape(fold, width).max(0, out=peaks[1])
    np.minimum(channels.lows[half], peaks[0], out=channels.lows[half])
    np.maximum(channels.highs[half], peaks[1], out=channels.highs[half])
    if len(channels.peaks) < KEPT_PEAKS:
        channels.peaks.append(peaks)
    else:
        last = channels.peaks[-1]
        last[:] = np.minimum(last[0], peaks[0]), np.maximum(last[1], peaks[1])
    some = rows[:: len(rows) // MOMENT_ROWS | 1]
    channels.mean[:] += some.sum(0) * (share / len(some))
    channels.power[:] += np.einsum("rc,rc->c", some, some) * (share / len(some))


def _spans(observed: dict[Tensor, Channels]) -> Floats:
    return np.array([channels.highs.max() - channels.lows.min() for channels in observed.values()])


def observe_channels(
    context: Context, graph: Graph, samples: Samples, until_settled: bool = False
) -> dict[Tensor, Channels]:
    portions = _portions(graph)
    found = (_observe_portion(context, part, tensors, samples, until_settled) for part, tensors in portions)
    return {tensor: channels for observed in found for tensor, channels in observed.items()}


def _observe_portion(
    context: Context, graph: Graph, tensors: list[Tensor], samples: Samples, until_settled: bool
) -> dict[Tensor, Channels]:
    def empty(width: int) -> Channels:
        return Channels(*np.zeros((2, 2, width), np.float32), *np.zeros((2, width), np.float32))

    observed = {tensor: empty(tensor.shape[-1] if tensor.shape else 1) for tensor in tensors}
    rectified = {t for t, op in graph.producers.items() if fused_activation(op) in (RELU, RELU6)}
    shares, spans, seen = (samples.weights / len(samples)).tolist(), _spans(observed), 0
    # A sequence's later steps are unlike its first, and samples that the user weighted all count.
    until_settled &= not (graph.has_state or samples.carried) and samples.all_weights is None
    threads = context.threads if sum(t.size for t in tensors) >= WORTH_THREADS * len(tensors) else 1

    def record(part: list[Tensor], number: int, look: Callable[[Tensor], NDArray[Any]]) -> None:
        with np.errstate(all="ignore"):  # a mask may hold infinities; the plan leaves such tensors float
            for tensor in part:
                _record(observed[tensor], look(tensor), number % 2, shares[number], tensor in rectified)

    with np.errstate(all="ignore"):
        for number, look in _run_samples(context, graph, samples, tensors, "calibrating"):
            in_threads([partial(record, tensors[n::threads], number, look) for n in range(threads)], threads)
            seen = number + 1
            if until_settled and not seen % SETTLING_SAMPLES:
                before, spans = spans, _spans(observed)
                if np.nan_to_num(1 - before / spans).mean() < SETTLED_GROWTH:
                    break
    for channels in observed.values() if seen < len(samples) else ():
        channels.mean *= len(samples) / seen
        channels.power *= len(samples) / seen
    return observed


def observe_histograms(context: Context, graph: Graph, samples: Samples) -> dict[Tensor, Statistics]:
    observed = {tensor: Statistics() for tensor in activations(graph)}
    weights = samples.weights.tolist()
    for part, tensors in _portions(graph):
        for number, look in _run_samples(context, part, samples, tensors, "collecting histograms"):
            for tensor in tensors:
                observed[tensor].update(look(tensor), weights[number], HISTOGRAM_VALUES)
    return observed
