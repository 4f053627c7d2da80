"""An ONNX graph's nodes, each with the bias and the clip that follow it, as ONNX Runtime fuses them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgeq.formats.onnx import nested_nodes
from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import Floats
from edgeq.quantizer.network import UNBOUNDED
from edgeq.quantizer.onnx.writer import FLOAT, MICROSOFT

FEWEST_VALUES = 256
ATTENTION, EMBEDDING_AND_NORM = f"{MICROSOFT}.Attention", f"{MICROSOFT}.EmbedLayerNormalization"
# By input position. A new operator needs a row here, and one in lower.py's LOWERINGS.
WEIGHTS_AT = {
    "MatMul": (1,),
    "Gemm": (1,),
    "Conv": (1,),
    "ConvTranspose": (1,),
    "Gather": (0,),
    "LSTM": (1, 2),
    "GRU": (1, 2),
    "RNN": (1, 2),
    ATTENTION: (1,),
    EMBEDDING_AND_NORM: (2, 3, 4),
}
# ONNX Runtime has integer kernels for these, so a value can stay an integer from one convolution to the next.
JOINS = ("Add", "Mul", "Concat", "Sigmoid", "LeakyRelu")
SAME_GRID = ("MaxPool", "Resize", "Slice", "Split")
TAKE_CLIPS = ("Conv", "Gemm", "MatMul", *JOINS)
INTEGER_ATTENTION_TAKES = {"num_heads", "unidirectional", "scale", "mask_filter_value"}


@dataclass(frozen=True, eq=False)
class Site:
    node: Any
    # By input position. Empty where they are too few to quantize.
    weights: Mapping[int, Floats] = field(default_factory=dict)
    followers: tuple[Any, ...] = ()
    bias: str | None = None  # a constant that is added to its output alone
    bounds: Range = UNBOUNDED
    is_tied: bool = False  # its matrix is also a table that is gathered from

    def attribute(self, name: str, default: Any) -> Any:
        return next((helper.get_attribute_value(a) for a in self.node.attribute if a.name == name), default)

    @property
    def kind(self) -> str:
        return str(self.node.op_type) if not self.node.domain else f"{self.node.domain}.{self.node.op_type}"

    @property
    def operands(self) -> list[str]:
        """The inputs that carry a join's values."""
        return list(self.node.input[:1] if self.kind in SAME_GRID else self.node.input)

    @property
    def outputs(self) -> list[str]:
        return [name for name in (self.node, *self.followers)[-1].output if name]

    @property
    def size(self) -> int:
        return sum(values.size for values in self.weights.values())

    @property
    def has_matrix(self) -> bool:
        """Whether it is a convolution, or begins with no more than a product and a sum."""
        if not self.weights or self.kind == "Conv":
            return bool(self.weights)
        if self.kind == ATTENTION:
            is_plain = {each.name for each in self.node.attribute} <= INTEGER_ATTENTION_TAKES
            return is_plain and any(self.node.input[2:3]) and not any(self.node.input[5:])
        if self.kind not in ("MatMul", "Gemm") or self.weights[1].ndim != 2 or self.attribute("transA", 0):
            return False
        return bool(self.attribute("beta", 1) == 1 and self.attribute("alpha", 1) != 0)

    @property
    def output_channels(self) -> int:
        stored = self.weights[1]
        return len(stored) if self.kind == "Conv" or self.attribute("transB", 0) else stored.shape[1]

    def matrix(self) -> Floats:
        """Outputs × inputs. A convolution's inputs go tap by tap."""
        stored = self.weights[1]
        if self.kind == "Conv":
            return np.moveaxis(stored, 1, -1).reshape(len(stored), -1)
        matrix = stored if self.attribute("transB", 0) else stored.T
        return matrix if (alpha := self.attribute("alpha", 1)) == 1 else matrix * np.float32(alpha)

    def in_stored_layout(self, matrix: NDArray[Any]) -> NDArray[Any]:
        if self.kind == "Conv":
            outputs, channels, *taps = self.weights[1].shape
            return np.moveaxis(matrix.reshape(outputs, *taps, channels), -1, 1)
        return matrix if self.attribute("transB", 0) else matrix.T

    def with_matrix(self, matrix: Floats) -> Site:
        alpha = np.float32(self.attribute("alpha", 1))
        return replace(self, weights={1: self.in_stored_layout(matrix if alpha == 1 else matrix / alpha)})


def _with_weights(site: Site, constants: Mapping[str, Any], fewest: int = FEWEST_VALUES) -> Site:
    inputs = dict(enumerate(site.node.input))
    given = {n: constants.get(inputs.get(n, "")) for n in WEIGHTS_AT.get(site.kind, ())}
    weights = {
        n: numpy_helper.to_array(t) for n, t in given.items() if t and t.data_type == FLOAT and t.dims[1:]
    }
    is_worthwhile = sum(values.size for values in weights.values()) >= fewest
    is_finite = all(np.isfinite(values).all() for values in weights.values())
    return replace(site, weights=weights) if is_worthwhile and is_finite else site


def _bounds(node: Any, constants: Mapping[str, Any]) -> Range | None:
    """None unless it is a ReLU, or a clip to constants on either side of zero."""
    if node.op_type != "Clip":
        return (0.0, math.inf) if node.op_type == "Relu" else None
    bounds = list(UNBOUNDED)
    for position, name in enumerate(node.input[1:]):
        if name in constants:
            bounds[position] = numpy_helper.to_array(constants[name]).item()
        elif name:
            return None
    return (bounds[0], bounds[1]) if bounds[0] <= 0 <= bounds[1] else None


def sites_of(graph: Any) -> tuple[list[Site], list[Site]]:
    """Those of the main graph, in order, and those with weights inside its branches and loops.

    Every node must have a name of its own.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    outer, ports = {node.name for node in graph.node}, {port.name for port in graph.output}
    readers = defaultdict(list)
    for node in nested_nodes(graph):
        for name in node.input:
            readers[name].append(node)

    def sole_reader(name: str) -> Any:
        is_sole = len(readers[name]) == 1 and name not in ports and readers[name][0].name in outer
        return readers[name][0] if is_sole and not readers[name][0].domain else None

    def own_bias(site: Site, names: Sequence[str]) -> str | None:
        shape = [site.output_channels]
        vectors = (name for name in names if name in constants and list(constants[name].dims) == shape)
        return next((name for name in vectors if sole_reader(name)), None)

    def fused(site: Site) -> Site:
        if site.has_matrix and any(site.node.input[2:3]):
            site = replace(site, bias=own_bias(site, site.node.input[2:3]))
        elif site.has_matrix and site.kind != "Conv":
            adder = sole_reader(site.outputs[0])
            if adder and adder.op_type == "Add" and (bias := own_bias(site, adder.input)):
                site = replace(site, followers=(adder,), bias=bias)
        clip = sole_reader(site.outputs[0]) if site.kind in TAKE_CLIPS and len(site.outputs) == 1 else None
        if clip and (bounds := _bounds(clip, constants)):
            site = replace(site, followers=(*site.followers, clip), bounds=bounds)
        return site

    sites: list[Site] = []
    followers: set[str] = set()
    after_convolution: set[str] = set()
    for node in graph.node:
        if not after_convolution.isdisjoint(node.input):
            after_convolution.update(node.output)
        if node.name in followers:
            continue
        # Left float, a small convolution among integer ones would cost two conversions.
        is_among_others = node.op_type == "Conv" and node.input[0] in after_convolution
        site = fused(_with_weights(Site(node), constants, 1 if is_among_others else FEWEST_VALUES))
        sites.append(site)
        followers.update(follower.name for follower in site.followers)
        if node.op_type == "Conv" and site.weights:
            after_convolution.update(node.output)
    inner = (_with_weights(Site(node), constants) for node in nested_nodes(graph) if node.name not in outer)
    return _with_ties(sites), [site for site in inner if site.weights]


def _with_ties(sites: Sequence[Site]) -> list[Site]:
    tables = [site.weights[0] for site in sites if site.kind == "Gather" and site.weights]

    def is_tied(site: Site) -> bool:
        is_dense = site.has_matrix and site.kind != "Conv"
        return is_dense and any(np.array_equal(table, site.matrix()) for table in tables)

    return [replace(site, is_tied=True) if is_tied(site) else site for site in sites]


def joins_of(sites: Sequence[Site]) -> list[Site]:
    """Those that lie before a convolution, and read only the results of convolutions and of each other."""
    convolutions = [site for site in sites if site.kind == "Conv" and site.weights]
    wanted = {site.node.input[0] for site in convolutions}
    for site in reversed(sites):
        if not wanted.isdisjoint(site.outputs):
            wanted.update(site.node.input)
    made = {site.outputs[0] for site in convolutions}
    joins = []
    for site in sites:
        has_kernel = site.kind in (*JOINS, *SAME_GRID) and site.attribute("mode", b"nearest") == b"nearest"
        has_one_kind_of_output = site.kind == "Split" or len(site.outputs) == 1
        is_between = made.issuperset(site.operands) and not wanted.isdisjoint(site.outputs)
        if has_kernel and has_one_kind_of_output and is_between:
            joins.append(site)
            made.update(site.outputs)
    return joins
