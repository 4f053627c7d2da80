"""Run the float graph on its real runtime, and record what its activations hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.kernels.channels import Channels
from edgeq.kernels.linear import Floats
from edgeq.kernels.parallel import in_threads
from edgeq.kernels.statistics import Statistics
from edgeq.progress import Progress
from edgeq.quantizer.efforts import Effort
from edgeq.quantizer.float_graph import FloatGraph, Part
from edgeq.quantizer.network import Activation, Network
from edgeq.quantizer.optional import OptionalPasses

HISTOGRAM_VALUES = 12_000  # of each tensor, from each sample
WATCHED_BYTES = 350_000_000
WORTH_THREADS = 50_000  # values in a tensor; with fewer, threads mostly wait for the interpreter's lock
SETTLING_SAMPLES = 64  # between two looks at the ranges
SETTLED_GROWTH = 0.03  # ranges that widen by less than this share between two looks have settled

Observed = dict[Activation, Channels]
Look = Callable[[Activation], Floats]


@dataclass(frozen=True)
class Context:
    """What every pass that runs a graph may spend, and where it reports."""

    effort: Effort
    threads: int
    memory_bytes: int | None
    progress: Callable[[Progress], None]
    passes: OptionalPasses


def _portions(network: Network) -> Iterator[tuple[int, list[Activation]]]:
    """Watched tensors are held at once, so many large ones take several runs, each only as far as needed."""
    portion: list[Activation] = []
    size_bytes = 0
    for tensor, end in network.observed.items():
        if size_bytes > WATCHED_BYTES and not network.has_state:
            yield end, portion
            portion, size_bytes = [], 0
        portion.append(tensor)
        size_bytes += 4 * network.size_of(tensor)
    yield len(network.nodes), portion


def _run_samples(
    context: Context, graph: FloatGraph, samples: Samples, end: int, tensors: list[Activation], stage: str
) -> Iterator[tuple[int, Look]]:
    """After each sample, a way to look at any of `tensors`. As outputs they keep the fast kernels on."""
    network = graph.network
    inputs = samples.inputs(0)
    watched = [tensor for tensor in tensors if tensor not in network.inputs]
    if end == len(network.nodes):
        watched += network.outputs
    outputs = {tensor: n for n, tensor in enumerate(dict.fromkeys(watched))}
    session = graph.parts()(Part(0, end, network.inputs, tuple(outputs)), inputs, context.threads)

    def look(tensor: Activation) -> Floats:
        if tensor in network.inputs:
            return graph.as_read(tensor, inputs[network.inputs.index(tensor)])
        return graph.as_read(tensor, session.peek(outputs[tensor]))

    for number in range(len(samples)):
        context.progress(Progress(stage, number, len(samples)))
        inputs = samples.inputs(number)
        session.invoke(inputs)
        yield number, look


def _spans(observed: Observed) -> Floats:
    return np.array([channels.highs.max() - channels.lows.min() for channels in observed.values()])


def observe_channels(context: Context, graph: FloatGraph, samples: Samples) -> Observed:
    observed: Observed = {}
    with np.errstate(all="ignore"):
        for end, tensors in _portions(graph.network):
            observed |= _observe_portion(context, graph, samples, end, tensors)
    return observed


def _observe_portion(
    context: Context, graph: FloatGraph, samples: Samples, end: int, tensors: list[Activation]
) -> Observed:
    network = graph.network
    observed = {tensor: Channels.empty(network.shapes[tensor]) for tensor in tensors}
    rectified = {tensor for tensor, node in network.producers.items() if node.bounds[0] >= 0}
    shares = (samples.weights / len(samples)).tolist()
    # A sequence's later steps are unlike its first, and samples that the user weighted all count.
    needs_all = network.has_state or samples.carried or samples.all_weights is not None
    are_large = sum(map(network.size_of, tensors)) >= WORTH_THREADS * len(tensors)
    threads = context.threads if are_large else 1

    def record(part: list[Activation], number: int, look: Look) -> None:
        with np.errstate(all="ignore"):  # a mask may hold infinities; the plan leaves such tensors float
            for tensor in part:
                observed[tensor].record(look(tensor), number % 2, shares[number], tensor in rectified)

    spans = _spans(observed)
    seen = 0
    for number, look in _run_samples(context, graph, samples, end, tensors, "calibrating"):
        in_threads([partial(record, tensors[n::threads], number, look) for n in range(threads)], threads)
        seen = number + 1
        if context.effort.stops_early and not needs_all and not seen % SETTLING_SAMPLES:
            before, spans = spans, _spans(observed)
            if np.nan_to_num(1 - before / spans).mean() < SETTLED_GROWTH:
                break
    for channels in observed.values():
        channels.mean *= len(samples) / seen
        channels.power *= len(samples) / seen
    return observed


def observe_histograms(context: Context, graph: FloatGraph, samples: Samples) -> dict[Activation, Statistics]:
    observed: dict[Activation, Statistics] = {}
    weights = samples.weights.tolist()
    for end, tensors in _portions(graph.network):
        observed |= {tensor: Statistics() for tensor in tensors}
        for number, look in _run_samples(context, graph, samples, end, tensors, "collecting histograms"):
            for tensor in tensors:
                observed[tensor].update(look(tensor), weights[number], HISTOGRAM_VALUES)
    return observed
