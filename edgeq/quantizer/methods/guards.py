"""Layers that are better left out of integer arithmetic, found from the network and its ranges."""

from __future__ import annotations

import math
from collections.abc import Iterator

from edgeq.quantizer.layer import Reason
from edgeq.quantizer.methods.observe import Observed
from edgeq.quantizer.network import Activation, Kind, Network, Node

Reasons = Iterator[tuple[Node, str]]

LARGEST_VALUE = 1e15
WIDEST_LOGITS = 64.0  # beyond this one int8 step moves a probability by a quarter
UNLIKE_JOIN = 16.0  # the smaller part would keep under 4 of its 8 bits
SMALL_PART = 0.2


def _span(tensor: Activation, observed: Observed) -> float:
    low, high = observed[tensor].range if tensor in observed else (0, 0)
    return high - low


def _unbounded(network: Network, observed: Observed) -> Reasons:
    for node in network.nodes:
        spans = [_span(tensor, observed) for tensor in (*node.inputs, *node.outputs)]
        spans += [float(values.max(initial=0)) - float(values.min(initial=0)) for values in node.constants]
        if any(math.isnan(span) or span > LARGEST_VALUE for span in spans):
            yield node, "its values are infinite or huge"


def _masked_softmax(network: Network, observed: Observed) -> Reasons:
    pending = [node for node in network.nodes if node.kind is Kind.SOFTMAX]
    seen = set(pending)
    while pending:
        node = pending.pop()
        wide = [tensor for tensor in node.inputs if _span(tensor, observed) > WIDEST_LOGITS]
        if wide or node.kind is not Kind.SOFTMAX:
            yield node, "a mask or a wide range before a softmax would take every code"
        for before in map(network.producers.get, wide):
            if before and before not in seen and not node.weights:
                seen.add(before)
                pending.append(before)


def _unlike_joins(network: Network, observed: Observed) -> Reasons:
    mixed: set[Activation] = set()
    for node in network.nodes:
        spans = [span for tensor in node.inputs if (span := _span(tensor, observed))]
        joins = node.kind is Kind.JOIN and spans and max(spans) > UNLIKE_JOIN * min(spans)
        if joins or mixed.intersection(node.inputs):
            yield node, "it handles values of very unlike size, which one scale would lose"
            if node.keeps_range:
                mixed.update(node.outputs)


def _before_steep_functions(network: Network, observed: Observed) -> Reasons:
    """A spectrum before its logarithm, or a variance before its root: the small values matter most."""
    pending = [node.inputs[-1] for node in network.nodes if node.kind is Kind.STEEP]
    seen: set[Node] = set()
    while pending:
        tensor = pending.pop()
        node = network.producers.get(tensor)
        if node and node not in seen and tensor in observed and observed[tensor].range[0] >= 0:
            seen.add(node)
            yield node, "a logarithm, root or division follows, which magnifies the error of small values"
            if not node.weights:
                pending += node.inputs


def unsafe(network: Network, observed: Observed) -> Reasons:
    for guard in (_unbounded, _masked_softmax, _unlike_joins, _before_steep_functions):
        yield from guard(network, observed)


def last_layers(network: Network) -> list[Node]:
    """Those whose results reach no weighted layer."""
    inner: set[Node] = set()
    for node in reversed(network.nodes):
        readers = [reader for tensor in node.outputs for reader in network.consumers[tensor]]
        if any(reader in inner or reader.weights for reader in readers):
            inner.add(node)
    return [node for node in network.nodes if node not in inner]


def tail(network: Network) -> Reasons:
    """What follows the last weights: little work, and where small probabilities and scores live."""
    for node in last_layers(network):
        if network.weighted and not node.weights:
            yield node, Reason.AFTER_WEIGHTS


def head(network: Network) -> Reasons:
    """A classifier's one dense product on a pooled vector."""
    for node in last_layers(network):
        if network.pool_before(node):
            yield node, "the classifier scales its input at run time and gives float scores"


def _is_small_part(network: Network, nodes: list[Node]) -> bool:
    sizes = {node: weights.matrix.size for node, weights in network.weighted.items()}
    return sum(sizes[node] for node in nodes) <= SMALL_PART * sum(sizes.values())


def transformer(network: Network) -> list[Node]:
    """In a model with attention, all from the first layer norm on.

    Convolutions are left out, unless they are a small part, as a speech encoder's first two are.
    """
    nodes = network.nodes
    kinds = {node.kind for node in nodes}
    norms = [node for node in nodes if node.kind is Kind.NORM]
    multiplies = any(node.kind is Kind.PRODUCT and len(node.inputs) == 2 for node in nodes)
    if not norms or not (Kind.ATTENTION in kinds or (multiplies and Kind.SOFTMAX in kinds)):
        return []
    if _is_small_part(network, [node for node in network.weighted if node.is_convolution]):
        return list(nodes)
    start = nodes.index(network.producers.get(norms[0].inputs[0], norms[0]))
    return [node for node in nodes[start:] if not node.is_convolution]


def first_layers(network: Network, most_channels: int) -> list[Node]:
    """The convolutions from the input on that read few channels, if they are a small part of the model."""
    beyond: set[Activation] = set()
    found = []
    for node in network.nodes:
        is_thin = node.is_convolution and node.weights and 0 < node.weights.channels <= most_channels
        if not beyond.isdisjoint(node.inputs) or (node.weights and not is_thin):
            beyond.update(node.outputs)
        elif is_thin:
            found.append(node)
    return found if _is_small_part(network, found) else []


def islands(network: Network, static: set[Node]) -> Reasons:
    """Integer operators that are joined to no heavy one: their conversions cost more than they save."""
    pending = [node for node in static if node.weights or node.kind in (Kind.PRODUCT, Kind.LOOKUP)]
    joined = set(pending)
    while pending:
        node = pending.pop()
        before = (network.producers.get(tensor) for tensor in node.inputs)
        after = (reader for tensor in node.outputs for reader in network.consumers[tensor])
        neighbours = static.intersection((*before, *after)) - joined
        joined |= neighbours
        pending += neighbours
    for node in static - joined:
        yield node, Reason.BETWEEN_FLOATS
