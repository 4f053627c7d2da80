"""Rewrite each layer of an ONNX graph as its plan says. A new operator is a new row of LOWERINGS."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import Floats, grid_for_range
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.tensors import Quantized, quantize
from edgeq.quantizer.layer import ACTIVATION_BITS, Layer, Plan
from edgeq.quantizer.onnx.draft import FEWEST_HALVED_VALUES, FLOAT, MICROSOFT, Draft, halved

FEWEST_VALUES = 256
LARGEST_HALVED_BIAS = 16.0
TAKE_BIASES = ("Add", "Mul", "LSTM", "GRU", "LayerNormalization")
OUTLIER_OVER_PEAKS, OUTLIER_OVER_MEDIAN, MOST_OUTLYING_ROWS = 4, 64, 8
# Unsigned codes: without VNNI, x86 saturates on unsigned activations times signed weights.
MIDDLE = np.array(128, np.uint8)


@dataclass(frozen=True, eq=False)
class Site:
    """A node with float weights."""

    node: Any
    weights: Mapping[int, Floats]  # by input position
    result: str  # its output, after a ReLU or clip that follows it

    def attribute(self, name: str, default: Any) -> Any:
        return next((helper.get_attribute_value(a) for a in self.node.attribute if a.name == name), default)

    @property
    def size(self) -> int:
        return sum(values.size for values in self.weights.values())


Clips = Callable[[str, Layer], Range]


def _rounded(values: Floats, layer: Layer, axis: int) -> Quantized:
    method = {"nearest": "linear", "gptq": "mse"}.get(layer.method, layer.method)
    granularity = "tensor" if layer.granularity == "tensor" else "channel"
    return quantize(values, Scheme(8, False, True, granularity, axis=axis, method=method, short_scales=True))


def _widened(draft: Draft, values: Floats, layer: Layer, axis: int) -> str:
    """Float weights that the runtime rebuilds once, on loading."""
    if layer.weights == "float16":
        return draft.float16(values)
    rounded = _rounded(values, layer, axis)
    shape = [-1 if n == axis % values.ndim else 1 for n in range(values.ndim)]
    codes = draft.add("Cast", draft.constant((rounded.codes ^ MIDDLE).view(np.int8)), to=FLOAT)
    return draft.add("Mul", codes, draft.scales(rounded.scale.reshape(shape)))


def _stored_only(draft: Draft, site: Site, layer: Layer, axis: int) -> None:
    draft.copy(site.node, {n: _widened(draft, values, layer, axis) for n, values in site.weights.items()})


def _grid(draft: Draft, tensor: str, layer: Layer, clips: Clips) -> tuple[str, str]:
    bits, symmetric = ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric"
    grid = grid_for_range(*clips(tensor, layer), bits, symmetric, signed=False)
    return draft.constant(grid.scale), draft.constant(grid.zero_point.astype(grid.dtype))


def _domain(draft: Draft, layer: Layer) -> str | None:
    return MICROSOFT if draft.opset < (21 if layer.activations == "int16" else 13) else None


def _snapped(draft: Draft, tensor: str, grid: tuple[str, str], domain: str | None) -> str:
    codes = draft.add("QuantizeLinear", tensor, *grid, domain=domain)
    return draft.add("DequantizeLinear", codes, *grid, domain=domain)


def _product(draft: Draft, x: str, matrix: Floats, layer: Layer, clips: Clips) -> str:
    if layer.activations == "int16":
        x = _snapped(draft, x, _grid(draft, x, layer, clips), _domain(draft, layer))
    if layer.weights == "int4":
        size, (inputs, outputs) = layer.group_size, matrix.shape
        method = {"nearest": "linear", "gptq": "learned"}.get(layer.method, layer.method)
        scheme = Scheme(4, False, False, "group", size, method=method, short_scales=True)
        groups = -(-inputs // size)
        rounded = quantize(np.pad(matrix.T, ((0, 0), (0, -inputs % size))), scheme)
        points = np.pad(rounded.zero_point, ((0, 0), (0, groups % 2))).astype(np.uint8)
        return draft.add(
            "MatMulNBits",
            x,
            draft.constant(rounded.stored["codes"].reshape(outputs, groups, -1)),
            draft.scales(rounded.scale.reshape(-1)),
            draft.constant((points[:, ::2] | points[:, 1::2] << 4).reshape(-1)),
            domain=MICROSOFT,
            K=inputs,
            N=outputs,
            bits=4,
            block_size=size,
            accuracy_level=4 if layer.activations in ("dynamic", "int8") else 0,
        )
    if layer.weights == "float16" or layer.activations in ("float", "int16"):
        return draft.add("MatMul", x, _widened(draft, matrix, layer, 1))
    if layer.activations == "dynamic":
        codes, scale, zero_point = draft.add_many("DynamicQuantizeLinear", [x], 3)
    else:
        scale, zero_point = _grid(draft, x, layer, clips)
        codes = draft.add("QuantizeLinear", x, scale, zero_point)
    rounded = _rounded(matrix, layer, 1)
    sums = draft.add(
        "MatMulInteger", codes, draft.constant(rounded.codes), zero_point, draft.constant(MIDDLE)
    )
    scales = draft.add("Mul", scale, draft.scales(rounded.scale.reshape(-1)))
    return draft.add("Mul", draft.add("Cast", sums, to=FLOAT), scales)


def _outlying_rows(matrix: Floats) -> NDArray[np.intp]:
    """The inputs of the few huge weights that transformers learn, which would take their output's codes."""
    sizes = np.abs(matrix)
    limit = np.maximum(
        OUTLIER_OVER_PEAKS * np.median(sizes.max(0)), OUTLIER_OVER_MEDIAN * np.median(sizes, 0)
    )
    excess = (sizes / np.maximum(limit, 1e-30)).max(1)
    rows = np.argsort(-excess, kind="stable")[:MOST_OUTLYING_ROWS]
    return np.asarray(rows[excess[rows] > 1])


def _split_product(draft: Draft, x: str, matrix: Floats, layer: Layer, clips: Clips) -> str:
    if not layer.has_integer_weights or not len(rows := _outlying_rows(matrix)):
        return _product(draft, x, matrix, layer, clips)
    rest = matrix.copy()
    rest[rows] = 0
    picked = draft.add("Gather", x, draft.constant(rows.astype(np.int64)), axis=-1)
    exact = draft.add("MatMul", picked, draft.constant(matrix[rows]))
    return draft.add("Add", _product(draft, x, rest, layer, clips), exact)


def _dense(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    node, matrix = site.node, site.weights[1]
    if matrix.ndim != 2 or site.attribute("transA", 0) or site.attribute("beta", 1.0) != 1:
        return _stored_only(draft, site, layer, -1)
    matrix = (matrix.T if site.attribute("transB", 0) else matrix) * np.float32(site.attribute("alpha", 1))
    bias = [name for name in node.input[2:] if name]
    product = _split_product(draft, node.input[0], matrix, layer, clips)
    return draft.finish_as(node.output[0], "Add" if bias else "Identity", product, *bias)


def _convolution(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    """ONNX Runtime's run-time-scaled convolution is slower than float, so only static ones are integer."""
    if not layer.is_static or layer.weights == "float16":
        return _stored_only(draft, site, layer, 0)
    x, domain, rounded = site.node.input[0], _domain(draft, layer), _rounded(site.weights[1], layer, 0)
    scale = np.broadcast_to(rounded.scale.reshape(-1), len(site.weights[1]))
    grid = draft.scales(scale), draft.constant(np.full(len(scale), MIDDLE))
    weights = draft.add("DequantizeLinear", draft.constant(rounded.codes), *grid, axis=0, domain=domain)
    draft.copy(site.node, {0: _snapped(draft, x, _grid(draft, x, layer, clips), domain), 1: weights})
    return None


def _table(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    """Only the rows that are asked for are widened."""
    node, table = site.node, site.weights[0]
    if site.attribute("axis", 0):
        return _stored_only(draft, site, layer, 0)
    if layer.weights == "float16":
        rows = draft.add("Gather", draft.constant(halved(table)), node.input[1])
        return draft.finish_as(node.output[0], "Cast", rows, to=FLOAT)
    rounded = _rounded(table, layer, 0)
    rows = draft.add("Gather", draft.constant((rounded.codes ^ MIDDLE).view(np.int8)), node.input[1])
    scale = np.broadcast_to(rounded.scale, (len(table), 1)).reshape(-1, *[1] * (table.ndim - 1))
    scales = draft.add("Gather", draft.scales(scale), node.input[1])
    return draft.finish_as(node.output[0], "Mul", draft.add("Cast", rows, to=FLOAT), scales)


def _recurrent(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    is_integer = layer.has_integer_weights and layer.activations in ("dynamic", "int8")
    if site.node.op_type != "LSTM" or not is_integer or len(site.weights) < 2 or site.attribute("layout", 0):
        return _stored_only(draft, site, layer, 1)
    codes, grids = {}, []
    for position, values in site.weights.items():  # directions × gates × inputs
        rounded = _rounded(values.reshape(-1, values.shape[2]), layer, 0)
        codes[position] = draft.constant(rounded.codes.reshape(values.shape).swapaxes(1, 2))
        scale = np.broadcast_to(rounded.scale, (len(rounded.codes), 1)).reshape(values.shape[:2])
        middles = draft.add("Expand", draft.constant(MIDDLE), draft.constant(np.array(scale.shape, np.int64)))
        grids += [draft.scales(scale), middles]
    node = draft.copy(site.node, codes)
    node.op_type, node.domain = "DynamicQuantizeLSTM", MICROSOFT
    node.input.extend([""] * (8 - len(node.input)) + grids)
    kept = [a for a in site.node.attribute if a.name != "layout"]
    del node.attribute[:]
    node.attribute.extend(kept)
    return None


def _transposed_convolution(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    _stored_only(draft, site, layer, 1)


# Each operator's weights by input position, and its rewrite.
LOWERINGS: dict[str, tuple[tuple[int, ...], Callable[[Draft, Site, Layer, Clips], None]]] = {
    "MatMul": ((1,), _dense),
    "Gemm": ((1,), _dense),
    "Conv": ((1,), _convolution),
    "ConvTranspose": ((1,), _transposed_convolution),
    "Gather": ((0,), _table),
    "LSTM": ((1, 2), _recurrent),
    "GRU": ((1, 2), _recurrent),
}


def node_names(graph: Any) -> list[str]:
    """Unique, for recipes."""
    names: dict[str, None] = {}
    for position, node in enumerate(graph.node):
        names[node.name if node.name and node.name not in names else f"{node.op_type}#{position}"] = None
    return list(names)


def sites_of(graph: Any) -> dict[str, Site]:
    floats = {t.name: t for t in graph.initializer if t.data_type == FLOAT and len(t.dims) > 1}
    clipped = {node.input[0]: node.output[0] for node in graph.node if node.op_type in ("Relu", "Clip")}
    sites = {}
    for name, node in zip(node_names(graph), graph.node, strict=True):
        if node.op_type in LOWERINGS and not node.domain:
            positions = [n for n in LOWERINGS[node.op_type][0] if node.input[n] in floats]
            weights = {n: numpy_helper.to_array(floats[node.input[n]]) for n in positions}
            site = Site(node, weights, clipped.get(node.output[0], node.output[0]))
            if site.size >= FEWEST_VALUES and all(np.isfinite(w).all() for w in weights.values()):
                sites[name] = site
    return sites


def supported(site: Site, layer: Layer) -> Layer:
    """The nearest form that the site's operator has."""
    is_matrix = site.node.op_type in ("MatMul", "Gemm") and site.weights[1].ndim == 2
    if layer.weights == "int4" and not is_matrix:
        layer = replace(layer, weights="int8", why="only dense layers have a 4-bit kernel")
    if layer.weights == "float16" and not all(np.isfinite(halved(w)).all() for w in site.weights.values()):
        layer = replace(layer, weights="float32", why="its weights are too large for float16")
    if not layer.has_integer_weights or site.node.op_type in ("Gather", "GRU", "ConvTranspose"):
        return replace(layer, activations="float")
    return layer


def _halved_biases(draft: Draft, node: Any, vectors: Mapping[str, Any]) -> dict[int, str]:
    inputs = {}
    for position, name in enumerate(node.input):
        if name in vectors and node.op_type in TAKE_BIASES:
            values = numpy_helper.to_array(vectors[name])
            if values.size >= FEWEST_HALVED_VALUES and 1e-3 < np.abs(values).max() < LARGEST_HALVED_BIAS:
                inputs[position] = draft.float16(values)
    return inputs


def lowered(model: Any, sites: Mapping[str, Site], plan: Plan, clips: Clips) -> bytes:
    draft, graph = Draft(model), model.graph
    vectors = {t.name: t for t in graph.initializer if t.data_type == FLOAT and max(t.dims, default=0) > 1}
    vectors = {name: t for name, t in vectors.items() if np.prod(t.dims) == max(t.dims)}
    # An integer convolution's result is quantized too, or the runtime would compute it in float.
    results = {sites[n].result: x for n, x in plan.items() if x.is_static and sites[n].node.op_type == "Conv"}
    for name, node in zip(node_names(graph), graph.node, strict=True):
        if name in plan and plan[name].weights != "float32":
            copy = type(node)()
            copy.CopyFrom(node)
            for position, halved_name in _halved_biases(draft, node, vectors).items():
                copy.input[position] = halved_name
            LOWERINGS[node.op_type][1](draft, replace(sites[name], node=copy), plan[name], clips)
        else:
            draft.copy(node, {} if name in sites else _halved_biases(draft, node, vectors))
        if node.output and (layer := results.get(node.output[0])):
            grid, domain = _grid(draft, node.output[0], layer, clips), _domain(draft, layer)
            draft.nodes[-1].output[0] = inner = draft.name()
            codes = draft.add("QuantizeLinear", inner, *grid, domain=domain)
            draft.finish_as(node.output[0], "DequantizeLinear", codes, *grid, domain=domain)
    return draft.serialised()
