"""Operators that are better left out of integer arithmetic, found from the graph and its ranges."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.quantizer.layer import Reason
from edgeq.quantizer.tflite.graph.observe import Channels
from edgeq.quantizer.tflite.graph.operators import ROWS, Role
from edgeq.quantizer.tflite.graph.patches import pool_before
from edgeq.quantizer.tflite.graph.weights import data_of, has_weights, weighted, weights_of

Reasons = Iterator[tuple[Operator, str]]

LARGEST_VALUE = 1e15
WIDEST_LOGITS = 64.0  # beyond this one int8 step moves a probability by a quarter
UNLIKE_JOIN = 16.0  # the smaller part would keep under 4 of its 8 bits
SMALL_PART = 0.2
STEEP_NEAR_ZERO = ("LOG", "RSQRT", "SQRT", "DIV")


def _span(tensor: Tensor, observed: Mapping[Tensor, Channels]) -> float:
    if tensor.data is not None and tensor.type == "float32":
        return max(float(tensor.data.max()), 0) - min(float(tensor.data.min()), 0)
    low, high = observed[tensor].range if tensor in observed else (0, 0)
    return high - low


def _unbounded(graph: Graph, observed: Mapping[Tensor, Channels]) -> Reasons:
    for operator in graph.operators:
        values = (
            t for t in (*operator.operands, *operator.outputs) if t.data is None or not has_weights(operator)
        )
        if any(math.isnan(span := _span(t, observed)) or span > LARGEST_VALUE for t in values):
            yield operator, "its values are infinite or huge"


def _masked_softmax(graph: Graph, observed: Mapping[Tensor, Channels]) -> Reasons:
    pending = [operator for operator in graph.operators if operator.kind == "SOFTMAX"]
    seen = set(pending)
    while pending:
        operator = pending.pop()
        wide = [tensor for tensor in operator.operands if _span(tensor, observed) > WIDEST_LOGITS]
        if wide or operator.kind != "SOFTMAX":
            yield operator, "a mask or a wide range before a softmax would take every code"
        for before in filter(None, map(graph.producers.get, wide if not has_weights(operator) else ())):
            if before not in seen:
                seen.add(before)
                pending.append(before)


def _unlike_joins(graph: Graph, observed: Mapping[Tensor, Channels]) -> Reasons:
    mixed: set[Tensor] = set()
    for operator in graph.operators:
        spans = [
            span for tensor in operator.operands if tensor.data is None and (span := _span(tensor, observed))
        ]
        joins = operator.kind in ("CONCATENATION", "PACK") and spans and max(spans) > UNLIKE_JOIN * min(spans)
        if joins or mixed.intersection(operator.operands):
            yield operator, "it handles values of very unlike size, which one scale would lose"
            if operator.kind in ROWS and ROWS[operator.kind].role is Role.SAME:
                mixed.update(operator.outputs)


def _before_steep_functions(graph: Graph, observed: Mapping[Tensor, Channels]) -> Reasons:
    """A spectrum before its logarithm, or a variance before its root: the small values matter most."""
    pending = [op.operands[-1] for op in graph.operators if op.kind in STEEP_NEAR_ZERO and op.operands]
    seen: set[Operator] = set()
    while pending:
        tensor = pending.pop()
        operator = graph.producers.get(tensor)
        if operator and operator not in seen and tensor in observed and observed[tensor].range[0] >= 0:
            seen.add(operator)
            yield operator, "a logarithm, root or division follows, which magnifies the error of small values"
            pending += [] if has_weights(operator) else operator.operands


def unsafe(graph: Graph, observed: Mapping[Tensor, Channels]) -> Reasons:
    for guard in (_unbounded, _masked_softmax, _unlike_joins, _before_steep_functions):
        yield from guard(graph, observed)


def _before_weights(graph: Graph) -> set[Operator]:
    """The operators whose results still reach a weighted layer."""
    found: set[Operator] = set()
    for operator in reversed(graph.operators):
        readers = [reader for tensor in operator.outputs for reader in graph.consumers[tensor]]
        if any(reader in found or has_weights(reader) for reader in readers):
            found.add(operator)
    return found


def last_layers(graph: Graph) -> list[Operator]:
    inner = _before_weights(graph)
    return [operator for operator in graph.operators if operator not in inner]


def tail(graph: Graph) -> Reasons:
    """What follows the last weights: little work, and where small probabilities and scores live."""
    for operator in last_layers(graph) if weighted(graph) else ():
        if not has_weights(operator):
            yield operator, Reason.AFTER_WEIGHTS


def head(graph: Graph) -> Reasons:
    """A classifier's one dense product on a pooled vector."""
    for operator in last_layers(graph):
        if has_weights(operator) and pool_before(graph, operator):
            yield operator, "the classifier scales its input at run time and gives float scores"


def transformer(graph: Graph) -> list[Operator]:
    """In a model with attention, all from the first written-out layer norm on.

    Convolutions are left out, unless they are a small part, as a speech encoder's first two are.
    """
    attends = any(op.kind == "SOFTMAX" for op in graph.operators) and any(
        op.kind == "BATCH_MATMUL" and all(t.data is None for t in op.operands) for op in graph.operators
    )
    if not attends or not any(op.kind in ("RSQRT", "SQRT") for op in graph.operators):
        return []
    norms = (op for op in graph.operators if op.kind == "MEAN" and _averages_channels(op))
    if (first := next(norms, None)) is None:
        return []
    start = graph.operators.index(graph.producers.get(first.operands[0], first))
    sizes = {operator: weights_of(operator).size for operator in weighted(graph)}
    if sum(size for op, size in sizes.items() if "CONV" in op.kind) <= SMALL_PART * sum(sizes.values()):
        return list(graph.operators)
    return [operator for operator in graph.operators[start:] if "CONV" not in operator.kind]


def _averages_channels(mean: Operator) -> bool:
    axes, rank = mean.operands[-1].data, len(mean.operands[0].shape)
    return axes is not None and axes.reshape(-1).tolist() in ([-1], [rank - 1])


def first_layers(graph: Graph, most_channels: int) -> list[Operator]:
    """The convolutions from the input on that read few channels, if they are a small part of the model."""
    beyond: set[Tensor] = set()
    found = []
    for operator in graph.operators:
        thin = (
            has_weights(operator) and "CONV" in operator.kind and data_of(operator).shape[-1] <= most_channels
        )
        if not beyond.isdisjoint(operator.operands) or (has_weights(operator) and not thin):
            beyond.update(operator.outputs)
        elif thin:
            found.append(operator)
    sizes = [sum(weights_of(operator).size for operator in part) for part in (found, weighted(graph))]
    return found if sizes[0] <= SMALL_PART * sizes[1] else []


def islands(graph: Graph, static: set[Operator]) -> Reasons:
    """Integer operators that are joined to no heavy one: their conversions cost more than they save."""
    pending = [
        op for op in static if has_weights(op) or op.kind == "BATCH_MATMUL" or op.operands[0].data is not None
    ]
    joined = set(pending)
    while pending:
        operator = pending.pop()
        before = (graph.producers.get(tensor) for tensor in operator.operands)
        after = (reader for tensor in operator.outputs for reader in graph.consumers[tensor])
        neighbours = static.intersection((*before, *after)) - joined
        joined |= neighbours
        pending += neighbours
    for operator in static - joined:
        yield operator, Reason.BETWEEN_FLOATS
