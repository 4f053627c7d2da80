"""Round layers in graph order, each against the inputs that the quantized layers before it give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.samples import Samples
from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.linear import Floats
from edgeq.kernels.moments import Moments
from edgeq.kernels.parallel import in_threads
from edgeq.progress import Progress
from edgeq.quantizer.efforts import Effort
from edgeq.quantizer.layer import FLOAT_LAYER, Plan
from edgeq.quantizer.tflite.graph.observe import WORTH_THREADS, Context
from edgeq.quantizer.tflite.graph.patches import Unfold, pool_before, unfolder
from edgeq.quantizer.tflite.graph.weights import (
    Rounded,
    bias_of,
    data_of,
    groups_of,
    matrix_of,
    matrix_shape,
    weighted,
    weights_of,
)
from edgeq.quantizer.tflite.lowering.lower import Lowering, lower
from edgeq.quantizer.tflite.lowering.rounding import round_compensated
from edgeq.quantizer.tflite.lowering.storage import FLOAT16_MAX
from edgeq.runtime.isolate import return_free_memory

BATCH_VALUES = 2_000_000  # patch values gathered before they are multiplied
SPARE_POSITIONS = 3  # for each row that is taken, since neighbours are much alike
LAYER_OVERHEAD = 200_000  # in weights
FEWEST_SAMPLES, ROWS_PER_INPUT = 64, 2
# A classifier's 8-bit weights need fewer samples, and on a large feature map only a few.
FEWEST_BRIEF_SAMPLES = 32
LARGE_MAP_POSITIONS, LARGE_MAP_SAMPLES = 3000, 8

Arrays = list[NDArray[Any]]  # one sample's


@dataclass(frozen=True)
class Budget:
    effort: Effort
    held_bytes: int  # for the activations that are kept from one layer to the next
    is_lean: bool  # a layer sees only as many samples as fill its rows
    is_brief: bool = False  # for a classifier's 8-bit weights
    trust: float = 1.0  # in the samples


class Replay:
    """Runs a graph a stretch at a time. What crosses a cut is kept if it fits, or else computed again."""

    def __init__(
        self,
        context: Context,
        graph: Graph,
        samples: Samples,
        budget: Budget,
        prepare: Callable[[Graph], Graph],
    ) -> None:
        self._context, self._graph, self._samples = context, graph, samples
        self._budget, self._prepare = budget, prepare
        self._made_at = {tensor: n for n, op in enumerate(graph.operators) for tensor in op.outputs}
        self._last_read_at = {tensor: n for n, op in enumerate(graph.operators) for tensor in op.operands}
        self._has_state = any(each.has_state for each in (graph, *context.model.graphs))
        self._start, self._tensors = 0, graph.inputs
        self._held: list[Arrays] = []

    def values(self, wanted: Tensor, count: int) -> Iterator[Floats]:
        """For the first `count` samples."""
        if self._has_state and wanted not in self._tensors:  # a stretch would miss what later ones store
            return self._advance(wanted, len(self._graph.operators), count)
        if wanted not in self._tensors and self._made_at.get(wanted, -1) < self._start:
            self._restart()
        if self._start and count > len(self._held):
            self._catch_up(count)
        if wanted in self._tensors:
            return (self._inputs(n)[self._tensors.index(wanted)] for n in range(count))
        return self._advance(wanted, self._made_at[wanted] + 1, count)

    def _restart(self) -> None:
        self._start, self._tensors, self._held = 0, self._graph.inputs, []

    def _catch_up(self, count: int) -> None:
        """Bring the samples that earlier layers did not need as far as the others."""
        if not self._can_hold(self._tensors, count):
            self._restart()
            return
        run = self._runner(0, self._start, self._graph.inputs, self._tensors, self._samples.inputs(0))
        for number in range(len(self._held), count):
            found = run(self._samples.inputs(number))
            self._held.append([self._shrunk(found[tensor]) for tensor in self._tensors])

    def _runner(
        self, start: int, end: int, given: tuple[Tensor, ...], wanted: tuple[Tensor, ...], example: Arrays
    ) -> Callable[[Arrays], dict[Tensor, NDArray[Any]]]:
        """A function that runs these operators, and returns the given tensors and the wanted ones."""
        made = tuple(tensor for tensor in wanted if tensor not in given)
        stretch = self._prepare(Graph(self._graph.operators[start:end], given, made))
        session = self._context.session(stretch, example)
        return lambda inputs: dict(zip((*given, *made), (*inputs, *session.run(inputs)), strict=True))

    def _inputs(self, number: int) -> Arrays:
        if not self._start:
            return self._samples.inputs(number)
        return [
            values.astype(t.type, copy=False)
            for t, values in zip(self._tensors, self._held[number], strict=True)
        ]

    def _shrunk(self, values: NDArray[Any]) -> NDArray[Any]:
        """Twice the samples are held in half the bytes each."""
        fits = (
            self._budget.effort.mirrors_pictures
            and values.dtype == np.float32
            and 1e-2 < np.abs(values).max(initial=0) < FLOAT16_MAX
        )
        return values.astype(np.float16) if fits else values

    def _advance(self, wanted: Tensor, end: int, count: int) -> Iterator[Floats]:
        operators = self._graph.operators[self._start : end]
        known = (*self._tensors, *(tensor for operator in operators for tensor in operator.outputs))
        crossing = tuple(tensor for tensor in known if self._last_read_at.get(tensor, -1) >= end)
        kept = self._samples_to_keep(crossing, count)
        run = self._runner(self._start, end, self._tensors, crossing if kept else (wanted,), self._inputs(0))
        held = self._held or [[] for _ in range(kept)]
        for number in range(kept or count):
            found = run(self._inputs(number))
            if kept:
                held[number] = [self._shrunk(found[tensor]) for tensor in crossing]
            if number < count:
                yield found[wanted]
        if kept:
            self._start, self._tensors, self._held = end, crossing, held

    def _samples_to_keep(self, crossing: Sequence[Tensor], count: int) -> int:
        """Early layers have large inputs and need few samples, so the others can wait."""
        if self._has_state:
            return 0
        kept = max(count, len(self._held)) if self._budget.is_lean else len(self._samples)
        return kept if self._can_hold(crossing, kept) else 0

    def _can_hold(self, tensors: Sequence[Tensor], count: int) -> bool:
        plain = all(tensor.port().dtype.kind in "fiub" and not tensor.free_axes for tensor in tensors)
        # Two replays share the room.
        return plain and 8 * sum(t.size for t in tensors) * count <= self._budget.held_bytes


def _batches(values: Iterator[Floats], unfold: Unfold, rows: int) -> Iterator[list[Floats]]:
    batch: list[Floats] = []
    for seed, sample in enumerate(values):
        batch.append(unfold(sample, rows, seed))
        if len(batch) * batch[-1].size >= BATCH_VALUES:
            yield batch
            batch = []
    if batch:
        yield batch


def _moments(
    graph: Graph,
    operator: Operator,
    replays: Sequence[Replay],
    samples: Samples,
    budget: Budget,
    centred: bool,
    threads: int,
) -> Moments:
    groups, inputs = groups_of(operator), matrix_shape(operator)[1]
    matrices = matrix_of(operator).reshape(groups, -1, inputs)
    if budget.is_lean:  # BLAS then takes a depthwise layer's too, and sums in another order
        matrices = np.ascontiguousarray(matrices)
    moments = Moments(matrices, centred, threads)
    effort = budget.effort
    rows = max(effort.patch_rows // (4 if groups > 1 else 1), effort.patch_rows_per_input * inputs)
    watched, unfold = unfolder(graph, operator, len(samples))
    if budget.is_lean and watched is data_of(operator):
        positions = operator.outputs[0].size // matrix_shape(operator)[0]
        samples = samples.first(max(SPARE_POSITIONS * rows // positions, FEWEST_SAMPLES))
        if budget.is_brief and positions >= LARGE_MAP_POSITIONS:
            samples = samples.first(LARGE_MAP_SAMPLES)
    each = -(-rows // len(samples))
    streams = [_batches(replay.values(watched, len(samples)), unfold, each) for replay in replays]
    weights, done = samples.weights.astype(np.float32), 0
    replay_threads = threads if max(watched.size, weights_of(operator).size) >= WORTH_THREADS else 1
    while done < len(samples):
        quantized, source = in_threads([partial(next, stream) for stream in streams], replay_threads)
        counts = [rows.shape[1] for rows in source]
        row_weights = np.repeat(weights[done : done + len(counts)], counts)
        moments.add(np.concatenate(quantized, 1), np.concatenate(source, 1), row_weights)
        done += len(counts)
    for stream in streams:
        next(stream, None)  # a replay keeps what it has computed only once it has ended
    del quantized, source
    if inputs * inputs > BATCH_VALUES:
        return_free_memory()
    moments.finish()
    return moments


def enough_samples(graph: Graph, plan: Plan, is_brief: bool) -> int:
    """A picture gives a convolution many rows, but a dense layer only one."""
    needed = FEWEST_BRIEF_SAMPLES if is_brief else FEWEST_SAMPLES
    for operator in weighted(graph):
        if plan.get(operator.name, FLOAT_LAYER).is_compensated and not pool_before(graph, operator):
            outputs, inputs = matrix_shape(operator)
            needed = max(needed, ROWS_PER_INPUT * inputs * outputs // operator.outputs[0].size)
    return needed


def round_in_order(
    context: Context, graph: Graph, lowering: Lowering, samples: Samples, budget: Budget, correct_bias: bool
) -> dict[str, Rounded]:
    """`lowering` holds plainly rounded weights; those of layers with a compensating method are replaced."""
    rounded = dict(lowering.rounded)
    so_far = replace(lowering, rounded=rounded, widen=True)
    replays = [
        Replay(
            replace(context, threads=max(context.threads // 2, 1)),
            graph,
            samples,
            budget,
            prepare,
        )
        for prepare in (lambda stretch: lower(stretch, so_far), lambda stretch: stretch)
    ]
    chosen = [op for op in graph.operators if op.name in rounded and lowering.plan[op.name].is_compensated]
    # A layer's time grows with its weights, and each has a share that does not.
    work = [weights_of(operator).size + LAYER_OVERHEAD for operator in chosen]
    for position, operator in enumerate(chosen):
        context.progress(Progress("rounding weights", sum(work[:position]), sum(work)))
        centred = correct_bias and bias_of(operator) is not None
        moments = _moments(graph, operator, replays, samples, budget, centred, context.threads)
        # Inputs that overflow, or that are too alike for float32, leave the plain rounding in place.
        if np.isfinite(moments.drift).all():
            with suppress(np.linalg.LinAlgError):
                rounded[operator.name] = round_compensated(
                    operator,
                    lowering.plan[operator.name],
                    moments,
                    centred,
                    context.threads,
                    budget.effort,
                    budget.trust,
                )
        del moments
        if weights_of(operator).size > LAYER_OVERHEAD:
            return_free_memory()
    return rounded
