"""ONNX models in, through the onnx package."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.port import Port

MAX_MODEL_BYTES = 2**31 - 1  # a protobuf's own limit
MAX_NODES = 200_000
OLDEST_OPSET = 11  # the first with DynamicQuantizeLinear


def opset_of(model: Any) -> int:
    return int(
        max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    )


def read_onnx(path: Path) -> Any:
    """With every constant as an initializer, and no initializer among the inputs."""
    require_file(path, MAX_MODEL_BYTES)
    try:
        model = onnx.load(str(path), format="protobuf")  # refuses external data outside the model's folder
        if len(model.graph.node) > MAX_NODES:
            raise ValueError(f"over the limit of {MAX_NODES:,} nodes")
        onnx.checker.check_model(model)
        if opset_of(model) < OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except MemoryError:
        raise
    except Exception as error:  # protobuf's and the checker's errors have no common base
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{path}: is cut short or damaged ({cause}). Copy or export it again.") from None
    graph, model.ir_version = model.graph, max(model.ir_version, 4)
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[position]
    constants = {tensor.name for tensor in graph.initializer}
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name in constants:
            del graph.input[position]
    return model


def port_of(value: Any, path: Path | None) -> Port:
    tensor = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else object)
    if dtype.kind not in "fiub":
        raise InputError(
            f"{path}: port '{value.name}' is not numeric, so it cannot be verified. Export it so."
        )
    return Port.with_open_sizes(value.name, [axis.dim_value for axis in tensor.shape.dim], dtype)
