"""Give every quantized activation a scale and zero point that the kernels accept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgeq.formats.tflite.graph import Graph, Operator, Tensor
from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import code_range, grid_for_range
from edgeq.quantizer.layer import ACTIVATION_BITS, FLOAT_LAYER, Layer, Plan
from edgeq.quantizer.tflite.graph.operators import ROWS, Role, operand_positions
from edgeq.quantizer.tflite.graph.weights import weights_of

SILENT_RANGE = (-1e-3, 1e-3)  # for a tensor that was always zero
# XNNPACK wants each input's scale within 2⁻¹⁰..2⁸ of a sum's, and a product's within 2⁻¹⁶..2⁸.
LARGEST_RATIO, SMALLEST_SUM_RATIO, SMALLEST_PRODUCT_RATIO = 2.0**7, 2.0**-9, 2.0**-15
SUMS = ("ADD", "SUB", "SQUARED_DIFFERENCE")
PRODUCTS = ("MUL", "BATCH_MATMUL")
WEIGHT_GROWTH = 4  # how much coarser than plain int8 a rounding method may make a weight's scale


@dataclass(frozen=True)
class Form:
    """One way to hold an activation."""

    type: str
    scale: float
    zero_point: int

    def at_least(self, scale: float) -> Form:
        return self if self.scale >= scale else Form(self.type, float(np.float32(scale)), self.zero_point)

    @property
    def range(self) -> Range:
        low, high = code_range(ACTIVATION_BITS[self.type])
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale


@dataclass(frozen=True)
class Wiring:
    inputs: dict[int, Form]
    output: Form


def form_for(span: Range, type: str, symmetric: bool = False) -> Form:
    span = span if max(-span[0], span[1]) > 1e-20 else SILENT_RANGE
    grid = grid_for_range(*span, ACTIVATION_BITS[type], symmetric or type == "int16")
    return Form(type, float(grid.scale), int(grid.zero_point))


def _constant_range(tensor: Tensor) -> Range:
    return float(tensor.values.min()), float(tensor.values.max())


class _Assigner:
    def __init__(
        self, graph: Graph, plan: Plan, range_of: Callable[[Tensor, Layer], Range], is_saturated: bool
    ) -> None:
        self._graph, self._plan, self._range_of, self._is_saturated = graph, plan, range_of, is_saturated
        self._forms: dict[tuple[Tensor, str], Form] = {}

    def wire(self, operator: Operator) -> Wiring:
        layer, row = self._plan[operator.name], ROWS[operator.kind]
        operands = {n: t for n in operand_positions(operator) if (t := operator.input(n))}
        if row.role is Role.SAME and len(operands) > 1:
            output = self._own_form(operator.outputs[0], layer)
            inputs = dict.fromkeys(operands, output)
        else:
            inputs = {n: self._form(tensor, layer) for n, tensor in operands.items()}
            if row.role is Role.SAME:
                (output,) = inputs.values()
            elif row.role is Role.FIXED:
                output = Form(layer.activations, *row.fixed[layer.activations])
            else:
                inputs, output = _legal(operator, layer, inputs, self._own_form(operator.outputs[0], layer))
        self._forms |= {(tensor, layer.activations): output for tensor in operator.outputs}
        return Wiring(inputs, output)

    def _form(self, tensor: Tensor, reader: Layer) -> Form:
        if tensor.data is not None:
            return form_for(_constant_range(tensor), reader.activations)
        key = (tensor, reader.activations)
        if key not in self._forms:
            self._forms[key] = self._own_form(tensor, reader)
        return self._forms[key]

    def _own_form(self, tensor: Tensor, layer: Layer) -> Form:
        """A tensor that only feeds operators with one scale on both sides takes the last one's range."""
        while after := self._graph.sole_consumer(tensor):
            next_layer = self._plan.get(after.name, FLOAT_LAYER)
            if next_layer.activations != layer.activations or not _keeps_range(after):
                break
            tensor = after.outputs[0]
        low, high = self._range_of(tensor, layer)
        limits = [
            ROWS[op.kind].saturates_at if op.kind in ROWS else None for op in self._graph.consumers[tensor]
        ]
        if limits and all(limits) and tensor not in self._graph.outputs:
            limit = max(filter(None, limits))
            if self._is_saturated:  # real inputs will reach the other end, which no sample has
                low, high = min(low, -limit), max(high, limit)
            else:
                low, high = max(low, -limit), min(high, limit)
        return form_for((low, high), layer.activations, layer.is_symmetric)


def _keeps_range(operator: Operator) -> bool:
    """What the output's range leaves out does not reach the output. An average is the exception."""
    averages = operator.kind in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
    return ROWS[operator.kind].role is Role.SAME and len(operator.outputs) == 1 and not averages


def _legal(
    operator: Operator, layer: Layer, inputs: dict[int, Form], output: Form
) -> tuple[dict[int, Form], Form]:
    scales = [form.scale for form in inputs.values()]
    if ROWS[operator.kind].role is Role.WEIGHTED:
        low, high = _constant_range(weights_of(operator))
        step = max(-low, high) / (7 if layer.weights == "int4" else 127) * WEIGHT_GROWTH
        return inputs, output.at_least(scales[0] * step / LARGEST_RATIO)
    if operator.kind in PRODUCTS:
        product = scales[0] * scales[1]
        output = output.at_least(product / LARGEST_RATIO)
        shortfall = output.scale * SMALLEST_PRODUCT_RATIO / product if output.type == "int8" else 0
        return inputs | {1: inputs[1].at_least(scales[1] * shortfall)}, output
    output = output.at_least(max(scales) / LARGEST_RATIO)
    if output.type == "int8":
        smallest = SMALLEST_SUM_RATIO if operator.kind in SUMS else 1 / LARGEST_RATIO
        if operator.kind in (*SUMS, "MEAN", "LEAKY_RELU"):
            inputs = {n: form.at_least(output.scale * smallest) for n, form in inputs.items()}
    return inputs, output


def assign_grids(
    graph: Graph, plan: Plan, range_of: Callable[[Tensor, Layer], Range], is_saturated: bool = False
) -> dict[str, Wiring]:
    """The forms that each statically quantized operator reads and writes, by its name."""
    assigner = _Assigner(graph, plan, range_of, is_saturated)
    static = (op for op in graph.operators if plan.get(op.name, FLOAT_LAYER).is_static)
    return {operator.name: assigner.wire(operator) for operator in static}
