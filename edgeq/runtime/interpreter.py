"""The one seam over ai-edge-litert and tflite-runtime."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import EdgeqError
from edgeq.formats.port import Port
from edgeq.runtime.installing import runtime_advice, this_system

RUNTIME_PACKAGES = ("ai_edge_litert", "tflite_runtime")
# These keep state from call to call.
RECURRENT_OPERATORS = {
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"),
    *("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"),
}


class ModelRefused(EdgeqError):
    """The runtime cannot load or run this model."""


@cache
def runtime_module() -> ModuleType:
    problem = None
    for package in RUNTIME_PACKAGES:
        try:
            return _import_runtime(package)
        except (ImportError, OSError) as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == package):
                problem = problem or f"{package} does not load ({' '.join(str(error).split())[:400]})"
    raise EdgeqError(f"{problem or 'No TFLite runtime is installed'}. {runtime_advice(this_system())}")


def _import_runtime(package: str) -> ModuleType:
    module = importlib.import_module(f"{package}.interpreter")
    version = getattr(importlib.import_module(package), "__version__", "")
    # These import beside NumPy 2, and fail only at the first model.
    if package == "tflite_runtime" and version.startswith(("2.13.", "2.14.")) and np.__version__ >= "2":
        raise ImportError(f"version {version} needs 'numpy<2', and this is NumPy {np.__version__}")
    # Termux's 2.20 asks at every load for a move to LiteRT, which has no build for Android's Python.
    warnings.filterwarnings(
        "ignore", r"\s*Warning: tf.lite.Interpreter is deprecated", module="tflite_runtime"
    )
    return module


def runtime_version(runtime: ModuleType | None = None) -> str:
    package = (runtime or runtime_module()).__name__.partition(".")[0]
    return f"{package} {getattr(importlib.import_module(package), '__version__', 'unknown')}"


def port_of(details: Mapping[str, Any]) -> Port:
    scale, zero_point = details["quantization"]
    shape = tuple(int(size) for size in details["shape"])
    return Port(details["name"], shape, np.dtype(details["dtype"]), float(scale), int(zero_point))


def _refusal(error: Exception) -> ModelRefused:
    return ModelRefused(" ".join(str(error).split())[:300])


class Session:
    """One loaded model. Not safe across threads."""

    def __init__(
        self,
        model: bytes | Path,
        threads: int = 1,
        xnnpack: bool = True,
        delegates: Sequence[Any] = (),
        shapes: Sequence[tuple[int, ...]] = (),
        runtime: ModuleType | None = None,
    ) -> None:
        runtime = runtime or runtime_module()
        resolvers = runtime.OpResolverType
        source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
        try:
            self.interpreter = runtime.Interpreter(
                **source,
                num_threads=threads,
                experimental_delegates=list(delegates) or None,
                experimental_op_resolver_type=(
                    resolvers.AUTO if xnnpack else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
                ),
            )
            for port, shape in zip(
                self.interpreter.get_input_details() if shapes else (), shapes, strict=True
            ):
                self.interpreter.resize_tensor_input(port["index"], shape)
            self.interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise _refusal(error) from None
        inputs, outputs = self.interpreter.get_input_details(), self.interpreter.get_output_details()
        self.inputs = tuple(map(port_of, inputs))
        self.outputs = tuple(map(port_of, outputs))
        self.input_indices = [port["index"] for port in inputs]
        self._shapes = [port.shape for port in self.inputs]
        self.output_indices = [port["index"] for port in outputs]

    def invoke(self, inputs: Sequence[NDArray[Any]]) -> None:
        """Run on arrays that already have the ports' types. A new shape resizes the model."""
        try:
            if (shapes := [values.shape for values in inputs]) != self._shapes:
                for index, shape in zip(self.input_indices, shapes, strict=True):
                    self.interpreter.resize_tensor_input(index, shape)
                self.interpreter.allocate_tensors()
                self._shapes = shapes
            for index, values in zip(self.input_indices, inputs, strict=True):
                self.interpreter.set_tensor(index, values)
            self.interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise _refusal(error) from None

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        self.invoke(inputs)
        return [self.interpreter.get_tensor(index) for index in self.output_indices]

    def peek(self, position: int) -> NDArray[Any]:
        """An output with no copy. Drop it before the next call."""
        view: NDArray[Any] = self.interpreter.tensor(self.output_indices[position])()
        return view
