"""The formats that can be quantized. A new one is a row here, and the module that the row names."""

from __future__ import annotations

import importlib
from pathlib import Path

from edgeq.errors import InputError
from edgeq.formats.detect import ONNX, TFLITE, WEIGHTS, format_of
from edgeq.quantizer.backend import FormatBackend
from edgeq.quantizer.model import RunnableModel

BACKENDS = {
    TFLITE: "edgeq.quantizer.tflite.backend:TFLiteBackend",
    ONNX: "edgeq.quantizer.onnx.backend:OnnxBackend",
    WEIGHTS: "edgeq.quantizer.checkpoint.backend:CheckpointBackend",
}


def backend_for(path: Path) -> type[FormatBackend]:
    """Imported on demand, as a format may need packages that are not installed."""
    module, name = BACKENDS.get(format_of(path), BACKENDS[TFLITE]).split(":")
    backend: type[FormatBackend] = getattr(importlib.import_module(module), name)
    return backend


def open_model(path: Path) -> RunnableModel:
    model = None if format_of(path) == WEIGHTS else backend_for(path).open(path)
    if not isinstance(model, RunnableModel):
        raise InputError(f"{path}: is not a TFLite or ONNX model. Pass a .tflite or .onnx file.")
    return model
