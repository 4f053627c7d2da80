"""Write each layer of an ONNX graph as its plan says. A new operator is a new row of LOWERINGS."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from edgeq.formats.onnx import inner_graphs
from edgeq.kernels.linear import Floats
from edgeq.kernels.tensors import quantize
from edgeq.kernels.weights import per_weight
from edgeq.quantizer.float_graph import Calibrated
from edgeq.quantizer.layer import FLOAT_LAYER, Layer
from edgeq.quantizer.onnx.grids import Grids
from edgeq.quantizer.onnx.sites import ATTENTION, EMBEDDING_AND_NORM, Site
from edgeq.quantizer.onnx.support import has_signed_weights, has_zero_points, scheme_for
from edgeq.quantizer.onnx.writer import FLOAT, MICROSOFT, GraphWriter, halved

TAKE_BIASES = ("Add", "Mul", "LSTM", "GRU", "LayerNormalization")
LSTM_INPUTS = 8
MIDDLE = np.array(128, np.uint8)  # of unsigned weights

Codes = NDArray[np.int8]


def scaled_input(writer: GraphWriter, site: Site, factors: Mapping[str, Floats]) -> dict[int, str]:
    """What a dense layer reads in place of its first input, if equalisation has left that to be scaled."""
    if not site.has_matrix or (x := site.node.input[0]) not in factors:
        return {}
    return {0: writer.add("Mul", x, writer.constant(factors[x]))}


def _unsigned(codes: Codes) -> NDArray[np.uint8]:
    return np.asarray(codes.view(np.uint8) ^ MIDDLE)


def _stored_codes(values: Floats, layer: Layer, axis: int) -> tuple[Codes, Floats]:
    """For weights that the shared methods do not round: their codes, and a scale for each slice of `axis`."""
    rounded = quantize(values, replace(scheme_for(layer), axis=axis))
    return rounded.codes, np.broadcast_to(rounded.scale.reshape(-1), values.shape[axis])


@dataclass(frozen=True, eq=False)
class LayerWriter:
    writer: GraphWriter
    calibrated: Calibrated
    sites: Mapping[str, Site]  # by name, inner ones too
    exact_inputs: Callable[[str], NDArray[np.intp]]  # of a dense layer, by its name
    is_product: Callable[[str], bool]  # whether a layer is no more than a dense one
    input_factors: Mapping[str, Floats]

    @cached_property
    def grids(self) -> Grids:
        return Grids(self.writer, self.calibrated, self.sites)

    def write(self, sites: Sequence[Site], inputs: Collection[str]) -> None:
        """`inputs` may be inner tensors of the whole model, which then get the grids that they have there."""
        snapped = self.grids.snap_inputs(inputs)
        for site in sites:
            if self.grids.is_leaky_sum(site):
                self.grids.write_leaky_sum(site)
            else:
                for node in (site.node, *site.followers):
                    self._add(node, snapped)
            self.grids.snap_outputs(self.writer.nodes[-1])

    def _add(self, source: Any, renamed: Mapping[str, str]) -> None:
        node, site = type(source)(), self.sites.get(source.name)
        node.CopyFrom(source)
        for inner in inner_graphs(node):
            with self.writer.writing(inner):
                for each in inner.node:
                    self._add(each, {})
        layer, has_weights = self.calibrated.recipe.plan.get(node.name, FLOAT_LAYER), site and site.weights
        is_lowered = has_weights and layer.weights != "float32"
        if node.op_type in TAKE_BIASES and (is_lowered or not has_weights):
            node.input[:] = map(self.writer.halved_bias, node.input)
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if site and (scaled := scaled_input(self.writer, site, self.input_factors)):
            node.input[0] = scaled[0]
        if site and is_lowered:
            LOWERINGS[site.kind](self, replace(site, node=node), layer)
        else:
            self.writer.copy(node, {})

    def _source_input(self, site: Site) -> str:
        """Its first input, by the name that it has in the source."""
        return str(self.sites[site.node.name].node.input[0])

    def _codes(self, site: Site) -> tuple[Codes, Floats]:
        """As outputs × inputs, with a scale for each output."""
        rounded = self.calibrated.rounded[site.node.name]
        return rounded.codes, np.broadcast_to(rounded.scale.reshape(-1), len(rounded.codes))

    def _integer_weights(self, site: Site, codes: Codes, channels: int = 0) -> tuple[str, str]:
        """The codes as the integer kernel takes them, and their zero point: one, or one for each channel."""
        writer, zero = self.writer, np.zeros(channels or (), np.int8)
        if has_signed_weights(self.calibrated.recipe, site):
            return writer.constant(codes), writer.constant(zero)
        if not site.is_tied:
            return writer.constant(_unsigned(codes)), writer.constant(_unsigned(zero))
        # The file then holds the table's signed codes alone, and the runtime shifts them on loading.
        wide = writer.add("Cast", writer.constant(codes), to=TensorProto.INT32)
        shifted = writer.add("Add", wide, writer.constant(MIDDLE.astype(np.int32)))
        return writer.add("Cast", shifted, to=TensorProto.UINT8), writer.constant(_unsigned(zero))

    def _dequantized_weights(self, site: Site, layer: Layer, codes: Codes, scale: Floats, axis: int) -> str:
        stored, zero_points = self._integer_weights(site, codes, len(scale))
        scales, domain = self.writer.scales(scale), self.grids.domain(layer)
        return self.writer.add("DequantizeLinear", stored, scales, zero_points, axis=axis, domain=domain)

    def _widened(self, codes: Codes, scale: Floats, axis: int) -> str:
        """Float weights that the runtime rebuilds once, on loading."""
        shape = [-1 if n == axis % codes.ndim else 1 for n in range(codes.ndim)]
        steps = self.writer.add("Cast", self.writer.constant(codes), to=FLOAT)
        return self.writer.add("Mul", steps, self.writer.scales(scale.reshape(shape)))

    def stored_only(self, site: Site, layer: Layer, axis: int = 1) -> None:
        def stored(values: Floats) -> str:
            if layer.weights == "float16":
                return self.writer.float16(values)
            return self._widened(*_stored_codes(values, layer, axis), axis)

        self.writer.copy(site.node, {position: stored(values) for position, values in site.weights.items()})

    def _in_4_bits(self, x: str, site: Site, layer: Layer) -> str:
        rounded, writer = self.calibrated.rounded[site.node.name], self.writer
        (outputs, inputs), groups = rounded.codes.shape, rounded.scale.shape[1]
        # With no zero points, the kernel takes 8 for each.
        zero_point = rounded.zero_point + (0 if has_zero_points(layer) else 8)
        codes = rounded.codes + per_weight(zero_point.astype(np.int8), layer.group_size, inputs)

        def in_pairs(nibbles: NDArray[Any], length: int) -> NDArray[np.uint8]:
            padded = np.pad(nibbles, ((0, 0), (0, length - nibbles.shape[1]))).astype(np.uint8)
            return np.asarray(padded[:, ::2] | padded[:, 1::2] << 4)

        points = in_pairs(zero_point, groups + groups % 2).reshape(-1)
        return writer.add(
            "MatMulNBits",
            x,
            writer.constant(in_pairs(codes, groups * layer.group_size).reshape(outputs, groups, -1)),
            writer.scales(rounded.scale.reshape(-1)),
            *([writer.constant(points)] if has_zero_points(layer) else []),
            domain=MICROSOFT,
            K=inputs,
            N=outputs,
            bits=4,
            block_size=layer.group_size,
            accuracy_level=4 if layer.activations in ("dynamic", "int8") else 0,
        )

    def _product(self, x: str, site: Site, layer: Layer) -> str:
        writer = self.writer
        # As pairs of quantizing and dequantizing, which is all that other runtimes take.
        is_paired = layer.activations == "int16" or (layer.is_static and layer.is_symmetric)
        if is_paired:
            x = self.grids.snapped(x, self._source_input(site), layer)
        if layer.weights == "int4":
            return self._in_4_bits(x, site, layer)
        weights, weight_scale = self._codes(site)
        if layer.activations in ("float", "int16"):
            return writer.add("MatMul", x, self._widened(weights.T, weight_scale, 1))
        if is_paired:
            return writer.add("MatMul", x, self._dequantized_weights(site, layer, weights.T, weight_scale, 1))
        if layer.activations == "dynamic":
            codes, scale, zero_point = writer.add_many("DynamicQuantizeLinear", [x], 3)
        else:
            scale, zero_point = self.grids.constants(self._source_input(site), layer)
            codes = writer.add("QuantizeLinear", x, scale, zero_point)
        stored, middle = self._integer_weights(site, weights.T)
        sums = writer.add("Cast", writer.add("MatMulInteger", codes, stored, zero_point, middle), to=FLOAT)
        return writer.add("Mul", sums, writer.add("Mul", scale, writer.scales(weight_scale)))

    def dense(self, site: Site, layer: Layer) -> None:
        if not site.has_matrix or layer.weights == "float16":
            return self.stored_only(site, layer, -1)
        node, writer = site.node, self.writer
        product = self._product(node.input[0], site, layer)
        if len(exact := self.exact_inputs(node.name)):
            picked = writer.add("Gather", node.input[0], writer.constant(exact.astype(np.int64)), axis=-1)
            rest = writer.add("MatMul", picked, writer.constant(site.matrix().T[exact]))
            product = writer.add("Add", product, rest)
        bias = [name for name in node.input[2:] if name]
        return writer.finish_as(node.output[0], "Add" if bias else "Identity", product, *bias)

    def convolution(self, site: Site, layer: Layer) -> None:
        """Only static ones are integer: ONNX Runtime's run-time-scaled kernel is slower than float."""
        if layer.weights == "float16":
            return self.stored_only(site, layer)
        if layer.activations == "dynamic" and self.is_product(site.node.name):
            return self._pooled_convolution(site, layer)
        (matrix, scale), x, source = self._codes(site), site.node.input[0], self._source_input(site)
        codes = site.in_stored_layout(matrix)
        if not layer.is_static:
            return self.writer.copy(site.node, {1: self._widened(codes, scale, 0)})
        if self.grids.type_of(source) != layer.activations:
            x = self.grids.snapped(x, source, layer)
        return self.writer.copy(site.node, {0: x, 1: self._dequantized_weights(site, layer, codes, scale, 0)})

    def _pooled_convolution(self, site: Site, layer: Layer) -> None:
        """On one position it is a dense layer. Moving the channels last and back then moves no data."""
        node, writer, rank = site.node, self.writer, site.weights[1].ndim
        channels_last = writer.add("Transpose", node.input[0], perm=[0, *range(2, rank), 1])
        product = self._product(channels_last, site, layer)
        sums = writer.add("Add", product, node.input[2]) if any(node.input[2:]) else product
        writer.finish_as(node.output[0], "Transpose", sums, perm=[0, rank - 1, *range(1, rank - 1)])

    def attention(self, site: Site, layer: Layer) -> None:
        if not site.has_matrix or layer.weights == "float16":
            return self.stored_only(site, layer)
        (matrix, scale), writer = self._codes(site), self.writer
        if layer.activations != "dynamic":
            return writer.copy(site.node, {1: self._widened(matrix.T, scale, 1)})
        x, _, bias, mask, past = (*site.node.input, "", "")[:5]
        codes, x_scale, x_zero = writer.add_many("DynamicQuantizeLinear", [x], 3)
        weights, middles = self._integer_weights(site, matrix.T, len(scale))
        inputs = codes, weights, bias, x_scale, writer.scales(scale), mask, x_zero, middles, past
        return writer.replace_operator(site.node, "QAttention", inputs)

    def table(self, site: Site, layer: Layer) -> None:
        """Only the rows that are asked for are widened."""
        node, table, writer = site.node, site.weights[0], self.writer
        if site.attribute("axis", 0):
            return self.stored_only(site, layer, 0)
        if layer.weights == "float16":
            rows = writer.add("Gather", writer.constant(halved(table)), node.input[1])
            return writer.finish_as(node.output[0], "Cast", rows, to=FLOAT)
        codes, scale = _stored_codes(table, layer, 0)
        rows = writer.add("Cast", writer.add("Gather", writer.constant(codes), node.input[1]), to=FLOAT)
        column = writer.scales(scale.reshape(-1, *[1] * (table.ndim - 1)))
        scales = writer.add("Gather", column, node.input[1])
        return writer.finish_as(node.output[0], "Mul", rows, scales)

    def lstm(self, site: Site, layer: Layer) -> None:
        if layer.activations != "dynamic" or len(site.weights) < 2 or site.attribute("layout", 0):
            return self.stored_only(site, layer)
        writer, grids = self.writer, []
        inputs = [*site.node.input, *[""] * (LSTM_INPUTS - len(site.node.input))]
        for position, values in site.weights.items():  # directions × gates × inputs
            codes, scale = _stored_codes(values.reshape(-1, values.shape[2]), layer, 0)
            inputs[position] = writer.constant(_unsigned(codes).reshape(values.shape).swapaxes(1, 2))
            shape = writer.constant(np.array(values.shape[:2], np.int64))
            middles = writer.add("Expand", writer.constant(MIDDLE), shape)
            grids += [writer.scales(scale.reshape(values.shape[:2])), middles]
        return writer.replace_operator(site.node, "DynamicQuantizeLSTM", (*inputs, *grids), without="layout")


LOWERINGS: dict[str, Callable[[LayerWriter, Site, Layer], None]] = {
    "MatMul": LayerWriter.dense,
    "Gemm": LayerWriter.dense,
    "Conv": LayerWriter.convolution,
    "ConvTranspose": LayerWriter.stored_only,
    "Gather": LayerWriter.table,
    "LSTM": LayerWriter.lstm,
    "GRU": LayerWriter.stored_only,
    "RNN": LayerWriter.stored_only,
    ATTENTION: LayerWriter.attention,
    EMBEDDING_AND_NORM: partial(LayerWriter.stored_only, axis=0),
}
