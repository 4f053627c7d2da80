"""Cross-layer equalisation: scale each channel up in the layer that makes it, and down in the next.

The function stays the same, but an activation's one scale then suits all of its channels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeq.kernels.equalisation import NextLayer, data_free_factors, measured_factors, reach_of
from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights
from edgeq.quantizer.methods.observe import Observed
from edgeq.quantizer.network import Activation, Network, Node

WORTH_A_PRODUCT = 10.0  # factors that need a product on every call must cut the noise this far


@dataclass(frozen=True)
class Stream:
    """Tensors whose channels must be scaled together, with the layers on either side."""

    tensors: list[Activation]
    writers: list[Node]
    readers: list[Node]

    @property
    def clipping(self) -> list[Node]:
        return [writer for writer in self.writers if writer.bounds[1] < math.inf]


def _streams(network: Network) -> Iterator[Stream]:
    seen: set[Activation] = set()
    for first in network.weighted:
        if first.outputs[0] in seen:
            continue
        stream = Stream([first.outputs[0]], [], [])
        is_closed = True
        seen.add(first.outputs[0])
        for tensor in stream.tensors:
            writer = network.producers.get(tensor)
            is_closed &= writer is not None and tensor not in network.outputs
            for node in filter(None, (writer, *network.consumers[tensor])):
                if node.is_channelwise:
                    carried = [each for each in (*node.inputs, *node.outputs) if each in network.shapes]
                    stream.tensors.extend(each for each in dict.fromkeys(carried) if each not in seen)
                    seen.update(carried)
                elif not node.weights or node.weights.is_shared:
                    is_closed = False
                elif node is writer:
                    is_closed &= node.is_scalable
                    stream.writers.append(node)
                else:
                    is_closed &= node.weights.channels > 0 and tensor not in node.inputs[1:]
                    stream.readers.append(node)
        if is_closed and stream.readers:
            yield stream


def _scalable_inputs(network: Network, streams: list[Stream]) -> list[Stream]:
    """Those whose factors no layer before can take, as after a layer norm or a GELU."""
    closed = {tensor for stream in streams for tensor in stream.tensors}
    found = []
    for tensor in network.scalable:
        readers = [node for node in network.consumers[tensor] if node.weights and node.inputs[0] == tensor]
        if tensor not in closed:
            found.append(Stream([tensor], [], readers))
    return found


def _measured(network: Network, stream: Stream, observed: Observed, bits: int, trust: float) -> Floats | None:
    if not all(np.isfinite(observed[tensor].power).all() for tensor in stream.tensors):
        return None
    reaches = {tensor: reach_of(observed[tensor], trust) for tensor in stream.tensors}
    readers = [NextLayer.of(network.weighted[n], observed[n.inputs[0]], trust) for n in stream.readers]
    rooms = [writer.bounds[1] / reaches[writer.outputs[0]] for writer in stream.clipping]
    factors = measured_factors(list(reaches.values()), readers, rooms, bits)
    if stream.writers:
        return factors
    before = sum(reader.noise(np.ones_like(factors), bits) for reader in readers)
    after = sum(reader.noise(factors, bits) for reader in readers)
    return factors if before > WORTH_A_PRODUCT * after else None


@dataclass(frozen=True)
class Equalisation:
    weights: dict[str, Weights]  # the changed ones, by layer
    grown: dict[Activation, Floats]  # the factors of each activation, as its weighted readers see it
    scaled: dict[Activation, Floats]  # those among them that no layer applies, so that the format must


def equalise(network: Network, observed: Observed | None, weight_bits: int, trust: float) -> Equalisation:
    current = dict(network.weighted)
    grown: dict[Activation, Floats] = {}
    scaled: dict[Activation, Floats] = {}
    streams = list(_streams(network))
    if observed:
        streams += _scalable_inputs(network, streams)
    for stream in streams:
        if observed:
            factors = _measured(network, stream, observed, weight_bits, trust)
        elif stream.clipping:
            continue
        else:
            factors = data_free_factors(
                [current[writer] for writer in stream.writers], [current[reader] for reader in stream.readers]
            )
        if factors is None or (factors == 1).all():
            continue
        grown |= dict.fromkeys(stream.tensors, factors)
        if not stream.writers:
            scaled[stream.tensors[0]] = factors
        for writer in stream.writers:
            weights = current[writer]
            bias = None if weights.bias is None else weights.bias * factors
            current[writer] = replace(weights, matrix=weights.matrix * factors[:, None], bias=bias)
        for reader in stream.readers:
            weights = current[reader]
            shrunk = weights.by_channel() / factors.reshape(weights.groups, 1, 1, -1)
            current[reader] = replace(weights, matrix=shrunk.reshape(weights.matrix.shape))
    changed = {node.name: weights for node, weights in current.items() if weights is not node.weights}
    return Equalisation(changed, grown, scaled)
