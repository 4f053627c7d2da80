"""Operators that are better left out of integer arithmetic, found from the graph and its ranges."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.quantize.observe import Channels
from edgeq.quantize.operators import RESHAPES, ROWS, Role, row_of
from edgeq.quantize.patches import pool_before
from edgeq.quantize.weights import data_of, has_weights, weighted

Reasons = Iterator[tuple[Operator, str]]

LARGEST_VALUE = 1e15
WIDEST_LOGITS = 64.0  # beyond this one int8 step moves a probability by a quarter
UNLIKE_JOIN = 16.0  # the smaller part would keep under 4 of its 8 bits
FEW_CHANNELS = 3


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


def unsafe(graph: Graph, observed: Mapping[Tensor, Channels]) -> Reasons:
    for guard in (_unbounded, _masked_softmax, _unlike_joins):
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
            yield operator, "after the last weights float costs little and keeps small values"


def head(graph: Graph) -> Reasons:
    """A classifier's one dense product on a pooled vector, and the reshapes that lead to it."""
    for operator in last_layers(graph):
        if has_weights(operator) and pool_before(graph, operator):
            yield operator, "the classifier scales its input at run time and gives float scores"
            while (operator := graph.producers[operator.operands[0]]).kind in RESHAPES:
                yield operator, "it feeds the classifier"


def stems(graph: Graph) -> list[Operator]:
    """First convolutions on so few channels that integer kernels, which take 8 or more at once, idle."""
    after_weights: set[Tensor] = set()
    found: list[Operator] = []
    for operator in graph.operators:
        first = after_weights.isdisjoint(operator.operands)
        if not first or has_weights(operator):
            after_weights.update(operator.outputs)
        if (
            first
            and operator.kind == "CONV_2D"
            and row_of(operator)
            and data_of(operator).shape[-1] <= FEW_CHANNELS
        ):
            found.append(operator)
            while (before := graph.producers.get(found[-1].operands[0])) and row_of(before):
                found.append(before)
    return found if len(weighted(graph)) > 1 else []
