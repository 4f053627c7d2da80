"""What `edgeq inspect` says about a TFLite model."""

from __future__ import annotations

from collections import Counter
from typing import Any

from edgeq.card import FLOAT
from edgeq.formats.tflite.graph import Model, Tensor
from edgeq.quantizer.tflite.graph.operators import CONVERSIONS, ROWS, has_known_shape


def _constant_bytes(model: Model) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for graph in model.graphs:
        for tensor in graph.tensors:
            sizes[tensor.type] += tensor.stored_bytes
    return +sizes


def stored_precision(model: Model) -> str:
    """The precision that most of a model's weights and activations suggest."""
    sizes = _constant_bytes(model)
    weights = max(("float32", "float16", "int8", "uint8", "int4"), key=sizes.__getitem__)
    activations = {tensor.type for tensor in model.main.tensors if tensor.data is None}
    if weights == "int8":
        return next((type for type in ("int16", "int8") if type in activations), "dynamic")
    return {"float32": FLOAT, "float16": "fp16"}.get(weights, weights)


def _port(tensor: Tensor, aliases: tuple[str, ...] = ()) -> dict[str, Any]:
    port = tensor.port()
    described = {"name": tensor.name, "shape": tensor.shape, "type": tensor.type, "aliases": aliases}
    return described | {"scale": port.scale or None, "zero_point": port.zero_point if port.scale else None}


def describe(model: Model, size_bytes: int) -> dict[str, Any]:
    operators = [operator for graph in model.graphs for operator in graph.operators]
    named = [entry for signature in model.signatures if signature.graph == 0 for entry in signature.outputs]
    return {
        "format": "tflite",
        "bytes": size_bytes,
        "precision": stored_precision(model),
        "subgraphs": len(model.graphs),
        "signatures": [signature.key for signature in model.signatures],
        "inputs": [
            _port(t, port.aliases) for t, port in zip(model.main.inputs, model.input_ports(), strict=True)
        ],
        "outputs": [
            _port(t, tuple(name for name, at in named if at == n)) for n, t in enumerate(model.main.outputs)
        ],
        "operators": dict(Counter(operator.label for operator in operators).most_common()),
        "stays_float": sorted({op.label for op in operators if op.kind not in (*ROWS, *CONVERSIONS)}),
        "tensors": dict(Counter(t.type for graph in model.graphs for t in graph.tensors).most_common()),
        "constant_bytes": dict(_constant_bytes(model).most_common()),
        "metadata": [name for name, _ in model.metadata],
        "packed_files": [member.filename for member, _ in model.packed_files],
        "layers": [
            {
                "name": operator.name,
                "operator": operator.label,
                "output": operator.outputs[0].shape if operator.outputs else (),
                "type": operator.outputs[0].type if operator.outputs else None,
                "bytes": sum(tensor.stored_bytes for tensor in operator.operands),
                "quantizable": has_known_shape(operator),
            }
            for operator in model.main.operators
        ],
    }
