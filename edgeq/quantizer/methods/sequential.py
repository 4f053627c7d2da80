"""Round layers in their order, each against the inputs that the quantized layers before it give."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.kernels.layer_rounding import round_compensated
from edgeq.kernels.linear import Floats
from edgeq.kernels.moments import Moments
from edgeq.kernels.parallel import in_threads
from edgeq.kernels.patches import patches, pooled_patches
from edgeq.kernels.weights import Rounded, Weights
from edgeq.progress import Progress
from edgeq.quantizer.efforts import GROUPED_ROWS_SHARE
from edgeq.quantizer.float_graph import Calibrated, FloatGraph
from edgeq.quantizer.methods.observe import WORTH_THREADS, Context
from edgeq.quantizer.methods.replay import Replay
from edgeq.quantizer.network import Network, Node
from edgeq.runtime.isolate import return_free_memory

HELD_BYTES = 320_000_000  # of activations between layers, when no memory limit says otherwise
HELD_SHARE = 0.2  # of a memory limit
BATCH_VALUES = 2_000_000  # patch values gathered before they are multiplied
SPARE_POSITIONS = 3  # for each row that is taken, since neighbours are much alike
LAYER_OVERHEAD = 200_000  # in weights
ROWS_PER_INPUT = 2
# However many positions a sample has, they show one scene. Finer weights have less to fit, and need fewer.
FEWEST_SAMPLES = {"int4": 64, "int8": 32}


def _enough_samples(network: Network, nodes: Sequence[Node], fewest: int) -> int:
    """A picture gives a convolution many rows, but a dense layer only one."""
    needed = fewest
    for node in nodes:
        if not network.pool_before(node):
            needed = max(needed, ROWS_PER_INPUT * network.weighted[node].inputs // network.positions_of(node))
    return needed


def _batches(rows: Iterator[Floats]) -> Iterator[list[Floats]]:
    batch: list[Floats] = []
    for own in rows:
        batch.append(own)
        if len(batch) * own.size >= BATCH_VALUES:
            yield batch
            batch = []
    if batch:
        yield batch


def _moments(
    context: Context,
    graph: FloatGraph,
    node: Node,
    weights: Weights,
    replays: Sequence[Replay],
    samples: Samples,
    fewest: int,
    centred: bool,
) -> Moments:
    network, effort = graph.network, context.effort
    usual_rows = int(effort.patch_rows * (GROUPED_ROWS_SHARE if weights.groups > 1 else 1))
    rows = max(usual_rows, effort.patch_rows_per_input * weights.inputs)
    watched = own_input = node.inputs[0]
    pool = network.pool_before(node)
    # A scalable activation is read with its factors, which the pool does not see.
    if pool and pool.inputs[0] not in network.scalable:
        watched = pool.inputs[0]
    else:
        samples = samples.first(max(SPARE_POSITIONS * rows // network.positions_of(node), fewest))
    rows_each = math.ceil(rows / len(samples))

    def rows_from(replay: Replay) -> Iterator[Floats]:
        for seed, values in enumerate(replay.values(watched, len(samples))):
            values = graph.as_read(watched, values)
            if watched == own_input:
                yield patches(values, weights, rows_each, seed)
            else:
                pooled = pooled_patches(values, weights, rows_each, seed, len(samples))
                yield graph.as_read(own_input, pooled) if own_input in network.scalable else pooled

    matrices = np.ascontiguousarray(weights.matrix.reshape(weights.groups, -1, weights.inputs))
    moments = Moments(matrices, centred, context.threads)
    streams = [partial(next, _batches(rows_from(replay)), []) for replay in replays]
    threads = context.threads if max(network.size_of(watched), matrices.size) >= WORTH_THREADS else 1
    sample_weights = samples.weights.astype(np.float32)
    done = 0
    while all(batches := in_threads(streams, threads)):
        quantized, source = batches
        counts = [own.shape[1] for own in source]
        row_weights = np.repeat(sample_weights[done : done + len(counts)], counts)
        moments.add(np.concatenate(quantized, 1), np.concatenate(source, 1), row_weights)
        done += len(counts)
    moments.finish()
    return moments


def round_in_order(
    context: Context,
    graph: FloatGraph,
    plain: Calibrated,
    chosen: Sequence[Node],
    samples: Samples,
    trust: float,
) -> dict[str, Rounded]:
    """`plain` holds weights that were rounded alone. Those of the chosen layers are replaced."""
    network, recipe = graph.network, plain.recipe
    rounded = dict(plain.rounded)
    fewest = max(FEWEST_SAMPLES.get(layer.weights, 0) for layer in recipe.plan.values())
    if context.effort.stops_early and not (network.has_state or samples.carried):
        samples = samples.first(_enough_samples(network, chosen, fewest))
    room = min(int(context.memory_bytes * HELD_SHARE), HELD_BYTES) if context.memory_bytes else HELD_BYTES
    replays = [
        Replay(network, parts, samples, room // 2, max(context.threads // 2, 1))
        for parts in (graph.parts(replace(plain, rounded=rounded, is_trial=True)), graph.parts())
    ]
    # A layer's time grows with its weights, and each has a share that does not.
    work = [network.weighted[node].matrix.size + LAYER_OVERHEAD for node in chosen]
    for position, node in enumerate(chosen):
        context.progress(Progress("rounding weights", sum(work[:position]), sum(work)))
        weights = graph.weights_to_round(node)
        scheme = graph.scheme_for(recipe, node.name, recipe.plan[node.name])
        centred = recipe.correct_bias and weights.bias is not None
        moments = _moments(context, graph, node, weights, replays, samples, fewest, centred)
        if weights.matrix.size > LAYER_OVERHEAD:
            return_free_memory()
        # Inputs that overflow, or that are too alike for float32, leave the plain rounding in place.
        if np.isfinite(moments.drift).all():
            with suppress(np.linalg.LinAlgError):
                rounded[node.name] = round_compensated(
                    weights, scheme, moments, trust, centred, context.threads
                )
        del moments
    return rounded
