"""Write a plan into the graph: integer tensors, conversions between forms, operator versions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeq.formats.tflite.graph import Graph, Operator, Quantization, Tensor, constant
from edgeq.kernels.linear import Floats, Grid, code_range, quantize
from edgeq.kernels.weights import Rounded
from edgeq.quantizer.layer import ACTIVATION_BITS, FLOAT_LAYER, Layer, Plan
from edgeq.quantizer.tflite.graph.operators import ROWS, operand_positions, stored_weights
from edgeq.quantizer.tflite.graph.restore import conversion
from edgeq.quantizer.tflite.graph.rewrites import as_dense
from edgeq.quantizer.tflite.graph.weights import has_weights, in_stored_layout, is_pointwise, weights_of
from edgeq.quantizer.tflite.lowering.grids import LARGEST_RATIO, Form, Wiring
from edgeq.quantizer.tflite.lowering.storage import as_int8, expansion, halved

LARGEST_BIAS = 2.0**30  # leaves room in the int32 accumulator for the products
SMALLEST_MULTIPLIER = 2.0**-30


@dataclass(frozen=True)
class Lowering:
    plan: Plan
    wirings: Mapping[str, Wiring]
    rounded: Mapping[str, Rounded]
    pointwise_as_dense: bool = False
    as_int8: bool = False  # hold int4 codes in int8, which gives the same numbers faster


def _form_of(tensor: Tensor) -> Form | None:
    port = tensor.port()
    return Form(tensor.type, port.scale, port.zero_point) if port.scale else None


def in_form(tensor: Tensor, form: Form) -> Tensor:
    data = None
    if tensor.data is not None:
        limits = code_range(ACTIVATION_BITS[form.type])
        data = quantize(
            tensor.data, Grid(np.array(form.scale, np.float32), np.array(form.zero_point, np.int32), *limits)
        )
    return replace(
        tensor, type=form.type, data=data, quantization=Quantization.single(form.scale, form.zero_point)
    )


def _converts_directly(source: Tensor, form: Form | None) -> bool:
    held = _form_of(source)
    if held is None or form is None or {held.type, form.type} - {"int8", "uint8"}:
        return False
    return 1 / LARGEST_RATIO <= held.scale / form.scale <= LARGEST_RATIO


def _with_legal_scales(rounded: Rounded, wiring: Wiring) -> Rounded:
    """Coarsen a nearly dead channel until its bias and its multiplier fit their integers."""
    (inlet,) = wiring.inputs.values()
    floor = np.full((len(rounded.codes), 1), wiring.output.scale * SMALLEST_MULTIPLIER / inlet.scale)
    if rounded.bias is not None:
        largest = LARGEST_BIAS * (256 if inlet.type == "int16" else 1)
        floor = np.maximum(floor, np.abs(rounded.bias[:, None]) / (inlet.scale * largest))
    scale = np.maximum(rounded.scale, floor if rounded.scale.size > 1 else floor.max()).astype(np.float32)
    if (scale == rounded.scale).all():
        return rounded
    return replace(
        rounded, codes=np.rint(rounded.codes * (rounded.scale / scale)).astype(np.int8), scale=scale
    )


def _integer_bias(bias: Floats, weight_scale: Floats, inlet: Form) -> Tensor:
    scale = weight_scale.reshape(-1) * np.float32(inlet.scale)
    codes = np.rint(bias / scale.astype(np.float64)).astype(np.int64 if inlet.type == "int16" else np.int32)
    return replace(constant(codes), quantization=Quantization(scale, np.zeros(scale.size, np.int64)))


class _Lowerer:
    def __init__(self, lowering: Lowering) -> None:
        self.operators: list[Operator] = []
        self._lowering = lowering
        self._made_as: dict[Tensor, Tensor] = {}  # a float tensor, and the integer one made in its place
        self._forms: dict[tuple[Tensor, Form | None], Tensor] = {}
        self._halves: dict[Tensor, Tensor] = {}

    def add(self, operator: Operator) -> None:
        layer = self._lowering.plan.get(operator.name, FLOAT_LAYER)
        if operator.kind == "DEQUANTIZE" and _form_of(operator.operands[0]):
            self._made_as[operator.outputs[0]] = operator.operands[0]
        elif operator.kind == "QUANTIZE":
            self._convert(operator.operands[0], operator.outputs[0])
        elif layer.is_static:
            self._add_static(operator, layer)
        else:
            self._add_float(operator, layer)

    def held_as(self, tensor: Tensor, form: Form | None) -> Tensor:
        """The tensor in a form, None being float, with whatever conversion that takes."""
        made = self._made_as.get(tensor, tensor)
        if form is None and made is tensor:
            return tensor
        if form is not None and _form_of(made) == form:
            return made
        if (tensor, form) not in self._forms:
            self._forms[tensor, form] = target = in_form(tensor, form) if form else tensor
            if tensor.data is None:
                self._convert(tensor, target)
        return self._forms[tensor, form]

    def _convert(self, tensor: Tensor, target: Tensor) -> None:
        source = self._made_as.get(tensor, tensor)
        if target is not tensor and not _converts_directly(source, _form_of(target)):
            source = self.held_as(tensor, None)
        self.operators.append(conversion(source, target))

    def _add_static(self, operator: Operator, layer: Layer) -> None:
        wiring, row = self._lowering.wirings[operator.name], ROWS[operator.kind]
        inputs = {n: self.held_as(t, form) for n, form in wiring.inputs.items() if (t := operator.input(n))}
        outputs = tuple(in_form(tensor, wiring.output) for tensor in operator.outputs)
        self._made_as |= dict(zip(operator.outputs, outputs, strict=True))
        operator = replace(operator, outputs=outputs)
        if row.weights is None:
            if operator.kind in ("ADD", "SUB") and layer.activations == "int16":
                table = f"{operator.kind.title()}Options"
                operator = replace(operator, options_table=table).with_options(PotScaleInt16=False)
            version = max(operator.version, row.versions[layer.activations])
            self.operators.append(replace(operator.with_inputs(inputs), version=version))
            return
        rounded = _with_legal_scales(self._lowering.rounded[operator.name], wiring)
        if rounded.bias is not None and row.bias is not None:
            inputs[row.bias] = _integer_bias(rounded.bias, rounded.scale, *wiring.inputs.values())
        self._add_weighted(operator.with_inputs(inputs), layer, rounded)

    def _add_float(self, operator: Operator, layer: Layer) -> None:
        weighted = layer.has_integer_weights and has_weights(operator)
        operator = replace(operator, inputs=tuple(t and self.held_as(t, None) for t in operator.inputs))
        if weights := stored_weights(operator):
            self._add_stored(operator, layer, weights)
            return
        if layer.weights == "float16":
            row = ROWS[operator.kind]
            positions = (*operand_positions(operator), row.weights, row.bias)
            halves = {n: self._halved(t) for n in positions if n is not None and (t := operator.input(n))}
            operator = operator.with_inputs(halves)
        if not weighted:
            self.operators.append(operator)
            return
        rounded, row = self._lowering.rounded[operator.name], ROWS[operator.kind]
        if rounded.bias is not None and row.bias is not None:
            operator = operator.with_inputs({row.bias: constant(rounded.bias)})
        if layer.activations == "dynamic":
            self._add_weighted(operator, layer, rounded)
        else:
            assert row.weights is not None
            stored = self._weights(operator, "int8", rounded)
            self.operators.append(operator.with_inputs({row.weights: self._expanded(stored)}))

    def _add_weighted(self, operator: Operator, layer: Layer, rounded: Rounded) -> None:
        if self._lowering.as_int8 and layer.granularity != "group":
            layer = replace(layer, weights="int8")
        weights = self._weights(operator, layer.weights, rounded)
        if self._lowering.pointwise_as_dense and is_pointwise(operator) and not weights.shape[-1] % 2:
            operator = as_dense(operator)
            weights = replace(weights, shape=rounded.codes.shape, data=rounded.codes, shape_signature=None)
        if operator.kind == "FULLY_CONNECTED" and layer.activations == "dynamic":
            operator = replace(operator, options_table="FullyConnectedOptions")
            operator = operator.with_options(AsymmetricQuantizeInputs=True)
        row = ROWS[operator.kind]
        assert row.weights is not None
        version = row.versions.get(layer.form) or row.versions[f"{layer.weights}/{layer.activations}"]
        operator = replace(operator, version=max(operator.version, version))
        self.operators.append(operator.with_inputs({row.weights: weights}))

    def _weights(self, operator: Operator, type: str, rounded: Rounded) -> Tensor:
        scale, groups = rounded.scale, rounded.scale.shape[1]
        if groups > 1:
            quantization = Quantization(scale, np.zeros(1, np.int64), 0, rounded.codes.shape[1] // groups)
        else:
            quantization = Quantization(scale[:, 0], np.zeros(len(scale), np.int64), ROWS[operator.kind].axis)
        data = in_stored_layout(operator, rounded.codes)
        return replace(weights_of(operator), type=type, data=data, quantization=quantization)

    def _add_stored(self, operator: Operator, layer: Layer, weights: dict[int, Tensor]) -> None:
        row = ROWS[operator.kind]
        if layer.weights == "float16":
            weights = {n: self._halved(tensor) for n, tensor in weights.items()}
        elif layer.activations == "dynamic":
            weights = {n: as_int8(tensor, None) for n, tensor in weights.items()}
            operator = operator.with_options(AsymmetricQuantizeInputs=True)
            operator = replace(operator, version=max(operator.version, row.versions["int8/dynamic"]))
        elif layer.has_integer_weights:
            weights = {n: self._expanded(as_int8(tensor, row.axis)) for n, tensor in weights.items()}
        self.operators.append(operator.with_inputs(weights))

    def _halved(self, tensor: Tensor) -> Tensor:
        if tensor not in self._halves:
            stored = halved(tensor)
            self._halves[tensor] = self._expanded(stored) if stored else tensor
        return self._halves[tensor]

    def _expanded(self, stored: Tensor) -> Tensor:
        self.operators.append(expansion(stored))
        return self.operators[-1].outputs[0]


def _without_copies(graph: Graph) -> Graph:
    """Let an operator write a port itself, where a conversion to the port's form would only copy."""
    renamed: dict[Tensor, Tensor] = {}
    kept = []
    for operator in graph.operators:
        if operator.kind == "QUANTIZE":
            source, target = operator.operands[0], operator.outputs[0]
            free = source in graph.producers and source not in graph.outputs and source not in renamed
            if free and _form_of(source) == _form_of(target):
                renamed[source] = target
                continue
        kept.append(operator)
    return graph.with_operators(kept).substituted(renamed) if renamed else graph


def lower(graph: Graph, lowering: Lowering) -> Graph:
    lowerer = _Lowerer(lowering)
    for operator in graph.operators:
        lowerer.add(operator)
    for tensor in graph.outputs:
        lowerer.held_as(tensor, None)
    return _without_copies(graph.with_operators(lowerer.operators))
