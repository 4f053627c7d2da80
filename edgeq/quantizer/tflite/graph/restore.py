"""Turn an fp16, hybrid or quantized graph back into a float one with the same ports."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgeq.formats.tflite.graph import Graph, Operator, Quantization, Tensor, constant
from edgeq.formats.tflite.schema import fields_of
from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import Floats
from edgeq.quantizer.tflite.graph.operators import CONVERSIONS, RELU, RELU6, fused_activation, has_known_shape

DEQUANTIZE_VERSIONS = {"uint8": 1, "int8": 2, "int16": 3, "float16": 3}
PER_CHANNEL_DEQUANTIZE_VERSION = 5


@dataclass(frozen=True, eq=False)
class Restored:
    graph: Graph
    source_grids: dict[Tensor, Tensor]  # a float activation, and the quantized one that it was
    stored_as: dict[Tensor, Tensor]  # a float constant, and the float16 or int8 one that it was


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and "int" in tensor.type and bool(tensor.quantization.scale.all())


def representable_range(tensor: Tensor) -> Range:
    port = tensor.port()
    limits = np.iinfo(port.dtype)
    return (limits.min - port.zero_point) * port.scale, (limits.max - port.zero_point) * port.scale


def conversion(source: Tensor, target: Tensor) -> Operator:
    """The operator that turns one form of a tensor into another."""
    if target.type != "float32":
        return Operator("QUANTIZE", (source,), (target,), version=1 + ("int16" in (source.type, target.type)))
    per_channel = source.quantization is not None and source.quantization.scale.size > 1
    version = PER_CHANNEL_DEQUANTIZE_VERSION if per_channel else DEQUANTIZE_VERSIONS.get(source.type, 1)
    return Operator("DEQUANTIZE", (source,), (target,), version=version)


def _real_constant(tensor: Tensor) -> Tensor:
    values = tensor.values.astype(np.float32)
    if (quantization := tensor.quantization) is not None and is_quantized(tensor):
        values = _dequantized(values, quantization)
    return replace(tensor, type="float32", data=values, quantization=None)


def _dequantized(codes: Floats, quantization: Quantization) -> Floats:
    if quantization.group_size:
        return (codes.reshape(*quantization.scale.shape, -1) * quantization.scale[..., None]).reshape(
            codes.shape
        )
    shape = [-1 if axis == quantization.axis else 1 for axis in range(codes.ndim)]
    codes -= quantization.zero_point.reshape(shape).astype(np.float32)
    codes *= quantization.scale.reshape(shape)
    return codes


def _with_clamp(operator: Operator, quantized_output: Tensor) -> Operator:
    """Converters drop a ReLU whose work the output's range does. In float it is needed again."""
    fields = fields_of(operator.options_table) if operator.options_table else ()
    if fused_activation(operator) or all(field.name != "FusedActivationFunction" for field in fields):
        return operator
    low, high = representable_range(quantized_output)
    if low < 0 or operator.kind == "CONCATENATION":
        return operator
    return operator.with_options(FusedActivationFunction=RELU6 if abs(high - 6) < 0.05 else RELU)


class _Restorer:
    def __init__(self, graph: Graph) -> None:
        self.operators: list[Operator] = []
        self.source_grids: dict[Tensor, Tensor] = {}
        self.stored_as: dict[Tensor, Tensor] = {}
        self._graph = graph
        self._float: dict[Tensor, Tensor] = {}
        self._present = set(graph.inputs)

    def add(self, operator: Operator) -> None:
        if operator.kind in CONVERSIONS and len(operator.operands) == len(operator.outputs) == 1:
            self._skip_conversion(operator.operands[0], operator.outputs[0])
        elif has_known_shape(operator):
            inputs = tuple(tensor and self._as_float(tensor) for tensor in operator.inputs)
            outputs = tuple(map(self._float_twin, operator.outputs))
            if is_quantized(operator.outputs[0]):
                operator = _with_clamp(operator, operator.outputs[0])
            self._emit(replace(operator, inputs=inputs, outputs=outputs))
        else:
            self._emit(replace(operator, inputs=tuple(t and self._as_it_was(t) for t in operator.inputs)))

    def finish(self) -> None:
        for tensor in self._graph.outputs:
            if (found := self._as_it_was(tensor)) is not tensor:
                sizes = [-1 if n in tensor.free_axes[:1] else size for n, size in enumerate(tensor.shape)]
                shape = constant(np.array(sizes, np.int32))
                self._emit(Operator("RESHAPE", (found, shape), (tensor,), name=f"{tensor.name}#port"))

    def _emit(self, operator: Operator) -> None:
        self.operators.append(operator)
        self._present.update(operator.outputs)

    def _skip_conversion(self, source: Tensor, target: Tensor) -> None:
        real = self._as_float(source)
        if real.data is None and is_quantized(target):
            self.source_grids.setdefault(real, target)
        self._float[target] = real

    def _float_twin(self, tensor: Tensor) -> Tensor:
        if not is_quantized(tensor):
            return tensor
        # A float port downstream becomes the twin itself, so that nothing need copy into it.
        after = self._graph.sole_consumer(tensor)
        if after and after.kind == "DEQUANTIZE" and after.outputs and after.outputs[0].type == "float32":
            twin = after.outputs[0]
        else:
            twin = replace(tensor, type="float32", quantization=None)
        self._float[tensor], self.source_grids[twin] = twin, tensor
        return twin

    def _as_float(self, tensor: Tensor) -> Tensor:
        if tensor not in self._float:
            if tensor.data is not None and (is_quantized(tensor) or tensor.type == "float16"):
                self._float[tensor] = real = _real_constant(tensor)
                if tensor.type in ("float16", "int8"):  # XNNPACK expands no other type as it loads
                    self.stored_as[real] = tensor
            elif is_quantized(tensor) or tensor.type == "float16":
                self._float[tensor] = twin = replace(tensor, type="float32", quantization=None)
                if is_quantized(tensor):
                    self.source_grids[twin] = tensor
                self._emit(conversion(tensor, twin))
        return self._float.get(tensor, tensor)

    def _as_it_was(self, tensor: Tensor) -> Tensor:
        """For a port, or an operator with no row: the tensor in the type that it had."""
        if tensor in self._present or tensor.data is not None or tensor not in self._float:
            return tensor
        if tensor.type == "float32":
            return self._float[tensor]
        self._emit(conversion(self._float[tensor], tensor))
        return tensor


def restore_float(graph: Graph) -> Restored:
    restorer = _Restorer(graph)
    for operator in graph.operators:
        restorer.add(operator)
    restorer.finish()
    return Restored(graph.with_operators(restorer.operators), restorer.source_grids, restorer.stored_as)
