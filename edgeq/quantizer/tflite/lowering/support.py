"""The nearest thing to a layer's settings that its operator, and this runtime, can really do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgeq.formats.tflite.graph import Operator
from edgeq.quantizer.layer import FLOAT_LAYER, Layer
from edgeq.quantizer.tflite.graph.operators import ROWS, Role, row_of, stored_weights
from edgeq.quantizer.tflite.graph.weights import is_table_lookup, matrix_of, matrix_shape
from edgeq.quantizer.tflite.lowering.selftest import SelfTest

GROUP_MULTIPLE = 32  # XNNPACK's block
LARGE_TABLE_BYTES = 256_000  # such as a transformer's positions, which are added to its input
EVEN_CHANNELS = 1.2  # channels whose peaks are within this ratio gain nothing from scales of their own
UNEVEN_GROUPS = 2.5  # a channel's peak over its typical group's, beyond which groups pay for their scales


def _chosen_granularity(operator: Operator, layer: Layer) -> str:
    matrix = matrix_of(operator)
    if layer.weights == "int8":
        peaks = matrix.max(1).clip(-matrix.min(1))
        return "tensor" if peaks.max() <= EVEN_CHANNELS * peaks.min() and layer.is_static else "channel"
    if layer.activations != "dynamic" or matrix.shape[1] % layer.group_size:
        return "channel"
    peaks = abs(matrix).reshape(len(matrix), -1, layer.group_size).max(2)
    return "group" if peaks.max(1).sum() > UNEVEN_GROUPS * peaks.mean(1).sum() else "channel"


def _fallbacks(layer: Layer) -> Iterator[Layer]:
    yield layer
    yield replace(layer, granularity="channel")
    yield replace(layer, weights="int8", granularity="channel")
    yield replace(layer, weights="int8", granularity="tensor")
    yield replace(layer, weights="int8", activations="float", granularity="channel")
    yield replace(layer, weights="int8", activations="float", granularity="tensor")


def _is_allowed(operator: Operator, layer: Layer) -> bool:
    versions, inputs = ROWS[operator.kind].versions, matrix_shape(operator)[1]
    if layer.granularity == "group":
        return (
            layer.form in versions and not inputs % layer.group_size and not layer.group_size % GROUP_MULTIPLE
        )
    if layer.weights == "int4" and inputs % 2 and operator.kind in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP"):
        return False  # each row must start on a byte
    plain = f"{layer.weights}/{layer.activations}"
    return plain in versions or plain == "int8/float"


def _is_large_table(operator: Operator, layer: Layer) -> bool:
    """Should the operator go float, its table is still worth halving."""
    return layer.weights != "float32" and any(t.stored_bytes >= LARGE_TABLE_BYTES for t in operator.operands)


def _without_weights(operator: Operator, layer: Layer) -> Layer:
    if is_table_lookup(operator) and layer.has_integer_weights:
        return Layer("int8", "int8", why=layer.why)
    if layer.activations in ROWS[operator.kind].versions:
        return Layer(
            "float16" if _is_large_table(operator, layer) else "float32",
            activations=layer.activations,
            calibrator=layer.calibrator,
            scheme=layer.scheme,
            why=layer.why,
        )
    has_constants = any(t.data is not None and t.type == "float32" for t in operator.operands)
    why = f"{operator.kind} has no {layer.activations} kernel" if layer.is_static else layer.why
    halves = (layer.weights == "float16" or _is_large_table(operator, layer)) and has_constants
    return Layer("float16" if halves else "float32", why=why)


def _stored_only(operator: Operator, layer: Layer) -> Layer:
    if not layer.has_integer_weights:
        return Layer(layer.weights, why=layer.why)
    is_hybrid = "int8/dynamic" in ROWS[operator.kind].versions and layer.activations != "float"
    found = Layer("int8", "dynamic", "tensor") if is_hybrid else Layer("int8")
    as_asked = (found.weights, found.activations) == (layer.weights, layer.activations)
    why = f"{operator.kind} has no {layer.weights}/{layer.activations} kernel"
    return replace(found, why=layer.why if as_asked else why)


def supported(operator: Operator, layer: Layer, selftest: SelfTest) -> Layer:
    row = row_of(operator)
    if row is None:
        return _stored_only(operator, layer) if stored_weights(operator) else FLOAT_LAYER
    if row.weights is None:
        return _without_weights(operator, layer)
    if not layer.has_integer_weights:
        return Layer(layer.weights, why=layer.why)
    if row.role is Role.LOOKUP and layer.is_static:
        layer = replace(layer, activations="dynamic")
    if layer.granularity == "auto":
        layer = replace(layer, granularity=_chosen_granularity(operator, layer))
    for option in _fallbacks(layer):
        if _is_allowed(operator, option) and selftest.runs(operator.kind, option):
            if (option.weights, option.activations) == (layer.weights, layer.activations):
                return option
            return replace(option, why=f"this runtime cannot run it as {layer.weights}/{layer.activations}")
    return Layer("float16", why=f"this runtime cannot run it as {layer.weights}/{layer.activations}")
