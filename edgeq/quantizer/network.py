"""A float model as the methods see it: layers and activations that know no format."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeAlias

from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import Floats
from edgeq.kernels.weights import Weights

Activation: TypeAlias = Any  # whatever its format knows it by
UNBOUNDED = (-math.inf, math.inf)


class Kind(Enum):
    """The kinds of operator that some method treats in a way of their own."""

    DENSE = auto()
    CONVOLUTION = auto()
    DEPTHWISE = auto()
    LOOKUP = auto()  # picks rows of a constant table
    PRODUCT = auto()  # of two matrices, neither of them weights
    SOFTMAX = auto()
    ATTENTION = auto()  # both products and the softmax in one operator
    NORM = auto()  # a layer norm, or the mean that begins one
    STEEP = auto()  # near zero, in its last input: a logarithm, root or division
    MEAN = auto()
    RESHAPE = auto()
    MOVE = auto()  # slices, transposes or pads
    JOIN = auto()  # lays several inputs side by side
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Node:
    """An operator, with the bias and the ReLU or clip that end it."""

    name: str
    kind: Kind
    inputs: tuple[Activation, ...]  # constants are left out, and what its weights multiply comes first
    outputs: tuple[Activation, ...]
    weights: Weights | None = None
    constants: tuple[Floats, ...] = ()  # that a node with no weights computes with
    bounds: Range = UNBOUNDED  # to which it clips its output
    is_observed: bool = True  # the format can quantize it, or a method needs to know its values
    is_channelwise: bool = False  # f(s·x) = s·f(x) for any positive s per channel
    is_scalable: bool = False  # its output's channels are its weights' rows, and nothing bends them
    keeps_range: bool = False  # it only picks values of its inputs
    saturates_at: float | None = None  # beyond this its input's value makes no difference

    @property
    def is_convolution(self) -> bool:
        return self.kind in (Kind.CONVOLUTION, Kind.DEPTHWISE)


@dataclass(frozen=True, eq=False)
class Network:
    nodes: tuple[Node, ...]  # in the order in which they run
    inputs: tuple[Activation, ...]
    outputs: tuple[Activation, ...]
    shapes: Mapping[Activation, tuple[int, ...]]  # of the float activations, with the channels last
    portable: frozenset[Activation]  # those that one part of the network can hand to the next
    has_state: bool = False
    scalable: tuple[Activation, ...] = ()  # the format can scale these on their way into weighted layers
    called: tuple[Node, ...] = ()  # inside loops and branches, where nothing can be observed
    source_ranges: Mapping[Activation, Range] = field(default_factory=dict)  # of a quantized source
    fixed_ranges: frozenset[Activation] = frozenset()  # those among them that a port holds to

    @cached_property
    def producers(self) -> dict[Activation, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def consumers(self) -> Mapping[Activation, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                consumers[tensor].append(node)
        return consumers

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in (*self.nodes, *self.called)}

    @cached_property
    def weighted(self) -> dict[Node, Weights]:
        return {node: node.weights for node in self.nodes if node.weights}

    @cached_property
    def observed(self) -> dict[Activation, int]:
        """The activations that calibration watches, each with the number of nodes that must run for it."""
        found: dict[Activation, int] = {}
        for position, node in enumerate(self.nodes):
            for tensor in (*node.inputs, *node.outputs):
                if node.is_observed and tensor in self.shapes:
                    found.setdefault(tensor, position + 1)
        return found

    def size_of(self, tensor: Activation) -> int:
        return math.prod(self.shapes[tensor]) if tensor in self.shapes else 0

    def positions_of(self, node: Node) -> int:
        """How often a weighted layer applies its matrix to one sample."""
        return max(self.size_of(node.outputs[0]) // self.weighted[node].outputs, 1)

    def pool_before(self, node: Node) -> Node | None:
        """The global average whose result is all that a dense layer reads."""
        if not node.weights or not node.inputs or node.kind is Kind.DEPTHWISE:
            return None
        tensor = node.inputs[0]
        while (before := self.producers.get(tensor)) and before.kind is Kind.RESHAPE and before.inputs:
            tensor = before.inputs[0]
        if before is None or before.kind is not Kind.MEAN or not before.is_channelwise:
            return None
        channels = self.shapes[before.inputs[0]][-1:]
        return before if channels == (self.size_of(tensor),) == (node.weights.inputs,) else None
