"""Rewrite each layer of an ONNX graph as its plan says. A new operator is a new row of LOWERINGS."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from edgeq.formats.onnx import inner_graphs
from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import Floats, grid_for_range
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.tensors import Quantized, dequantize, quantize
from edgeq.quantizer.layer import ACTIVATION_BITS, IN_A_CALL, Layer, Plan
from edgeq.quantizer.onnx.draft import FEWEST_HALVED_VALUES, FLOAT, MICROSOFT, Draft, halved
from edgeq.quantizer.onnx.sites import SAME_GRID, Site, joins_of, node_names

LARGEST_HALVED_BIAS = 16.0
TAKE_BIASES = ("Add", "Mul", "LSTM", "GRU", "LayerNormalization")
OUTLIER_OVER_PEAKS, OUTLIER_OVER_MEDIAN, MOST_OUTLYING_ROWS = 4, 64, 8
# Unsigned codes: without VNNI, x86 saturates on unsigned activations times signed weights.
MIDDLE = np.array(128, np.uint8)


Clips = Callable[[str, Layer], Range]


def _rounded(values: Floats, layer: Layer, axis: int) -> Quantized:
    method = {"nearest": "linear", "gptq": "mse"}.get(layer.method, layer.method)
    granularity = "tensor" if layer.granularity == "tensor" else "channel"
    return quantize(values, Scheme(8, False, True, granularity, axis=axis, method=method, short_scales=True))


def _in_groups(rows: Floats, layer: Layer) -> Quantized:
    method = {"nearest": "linear", "gptq": "learned"}.get(layer.method, layer.method)
    scheme = Scheme(4, False, False, "group", layer.group_size, method=method, short_scales=True)
    return quantize(np.pad(rows, ((0, 0), (0, -rows.shape[1] % layer.group_size))), scheme)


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
        groups, rounded = -(-inputs // size), _in_groups(matrix.T, layer)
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


def _plain_matrix(site: Site) -> Floats | None:
    """Inputs × outputs, if the node is no more than a product and a sum."""
    matrix = site.weights[1]
    if matrix.ndim != 2 or site.attribute("transA", 0) or site.attribute("beta", 1.0) != 1:
        return None
    return (matrix.T if site.attribute("transB", 0) else matrix) * np.float32(site.attribute("alpha", 1))


def mean_error(site: Site, layer: Layer, means: Floats) -> Floats | None:
    """What rounding adds to each output on average, given the mean of each input channel."""
    if site.node.op_type == "Conv":
        weights, groups = site.weights[1], site.attribute("group", 1)
        error = dequantize(_rounded(weights, layer, 0)) - weights
        by_channel = error.reshape(groups, len(weights) // groups, weights.shape[1], -1).sum(3)
        return np.asarray(np.einsum("goc,gc->go", by_channel, means.reshape(groups, -1)).reshape(-1))
    if site.node.op_type not in ("MatMul", "Gemm") or (matrix := _plain_matrix(site)) is None:
        return None
    matrix[_outlying_rows(matrix)] = 0
    if layer.weights == "int4":
        return np.asarray((dequantize(_in_groups(matrix.T, layer))[:, : len(matrix)] - matrix.T) @ means)
    return np.asarray(means @ (dequantize(_rounded(matrix, layer, 1)) - matrix))


def _dense(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    node, matrix = site.node, _plain_matrix(site)
    if matrix is None:
        return _stored_only(draft, site, layer, -1)
    bias = [name for name in node.input[2:] if name]
    product = _split_product(draft, node.input[0], matrix, layer, clips)
    return draft.finish_as(node.output[0], "Add" if bias else "Identity", product, *bias)


def _convolution(draft: Draft, site: Site, layer: Layer, clips: Clips) -> None:
    """ONNX Runtime's run-time-scaled convolution is slower than float, so only static ones are integer."""
    if not layer.is_static or layer.weights == "float16":
        return _stored_only(draft, site, layer, 0)
    x, domain, rounded = site.node.input[0], _domain(draft, layer), _rounded(site.weights[1], layer, 0)
    scale = np.broadcast_to(rounded.scale.reshape(-1), len(site.weights[1]))
    codes, middles = rounded.codes, np.full(len(scale), MIDDLE)
    if draft.signed_weights:
        codes, middles = ((each ^ MIDDLE).view(np.int8) for each in (codes, middles))
    grid = draft.scales(scale), draft.constant(middles)
    weights = draft.add("DequantizeLinear", draft.constant(codes), *grid, axis=0, domain=domain)
    if draft.snapped.get(x) != layer.activations:
        x = _snapped(draft, x, _grid(draft, x, layer, clips), domain)
    draft.copy(site.node, {0: x, 1: weights})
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


LOWERINGS: dict[str, Callable[[Draft, Site, Layer, Clips], None]] = {
    "MatMul": _dense,
    "Gemm": _dense,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "Gather": _table,
    "LSTM": _recurrent,
    "GRU": _recurrent,
    "RNN": _recurrent,
}


def supported(site: Site, layer: Layer) -> Layer:
    """The nearest form that the site's operator has."""
    is_matrix = site.node.op_type in ("MatMul", "Gemm") and site.weights[1].ndim == 2
    if layer.weights == "int4" and not is_matrix:
        layer = replace(layer, weights="int8", why="only dense layers have a 4-bit kernel")
    if layer.weights == "float16" and not all(np.isfinite(halved(w)).all() for w in site.weights.values()):
        layer = replace(layer, weights="float32", why="its weights are too large for float16")
    if not layer.has_integer_weights or site.node.op_type in ("Gather", "GRU", "RNN", "ConvTranspose"):
        return replace(layer, activations="float")
    if site.is_inner and layer.is_static:
        return replace(layer, activations="dynamic", why=IN_A_CALL)
    return layer


def _halved_biases(draft: Draft, node: Any, vectors: Mapping[str, Any]) -> dict[int, str]:
    inputs = {}
    for position, name in enumerate(node.input):
        if name in vectors and node.op_type in TAKE_BIASES:
            values = numpy_helper.to_array(vectors[name])
            if values.size >= FEWEST_HALVED_VALUES and 1e-3 < np.abs(values).max() < LARGEST_HALVED_BIAS:
                inputs[position] = draft.float16(values)
    return inputs


def _integer_results(graph: Any, sites: Mapping[str, Site], plan: Plan) -> dict[str, tuple[str, Layer]]:
    """The results to quantize, so that the runtime computes them in integers, and whose range each takes."""
    static = {name: x for name, x in plan.items() if x.is_static and sites[name].node.op_type == "Conv"}
    results = {sites[name].result: (sites[name].result, layer) for name, layer in static.items()}
    for join in joins_of(graph, sites):
        if all(name in results and results[name][1].activations == "int8" for name in join.inputs):
            first = results[join.inputs[0]]
            results[join.result] = first if join.kind in SAME_GRID else (join.result, first[1])
    return results


def lowered(draft: Draft, sites: Mapping[str, Site], plan: Plan, clips: Clips) -> bytes:
    graph = draft.source.graph
    floats = {name: t for name, t in draft.initializers.items() if t.data_type == FLOAT and t.dims}
    vectors = {name: t for name, t in floats.items() if np.prod(t.dims) == max(t.dims) > 1}
    results = _integer_results(graph, sites, plan)

    def add(node: Any, names: Iterator[str]) -> None:
        name, source, node = next(names), node, type(node)()
        node.CopyFrom(source)
        for inner in inner_graphs(node):
            with draft.writing(inner):
                for each in inner.node:
                    add(each, names)
        is_lowered = name in plan and plan[name].weights != "float32"
        halves = _halved_biases(draft, node, vectors) if is_lowered or name not in sites else {}
        node.input[:] = [halves.get(position, operand) for position, operand in enumerate(node.input)]
        if is_lowered:
            LOWERINGS[node.op_type](draft, replace(sites[name], node=node), plan[name], clips)
        else:
            draft.copy(node, {})

    names = iter(node_names(graph))
    for node in graph.node:
        add(node, names)
        if node.output and node.output[0] in results:
            ranged, layer = results[node.output[0]]
            grid, domain = _grid(draft, ranged, layer, clips), _domain(draft, layer)
            draft.nodes[-1].output[0] = unrounded = draft.name()
            codes = draft.add("QuantizeLinear", unrounded, *grid, domain=domain)
            draft.finish_as(node.output[0], "DequantizeLinear", codes, *grid, domain=domain)
            draft.snapped[node.output[0]] = layer.activations
    return draft.serialised()
