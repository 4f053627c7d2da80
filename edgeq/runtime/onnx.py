"""An ONNX model on ONNX Runtime, behind the calls of a TFLite session."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.extras import require_extra
from edgeq.formats.port import Port
from edgeq.runtime.interpreter import ModelRefused

CPU_PROVIDER = "CPUExecutionProvider"
TYPE_NAMES = {"float": "float32", "double": "float64"}


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its errors have no common base
        raise ModelRefused(textwrap.shorten(str(error).rpartition("Status Message:")[2], 300)) from None


def onnx_runtime_version() -> str:
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    return f"onnxruntime {onnxruntime.__version__}"


def port_of(described: Any) -> Port:
    name = described.type.removeprefix("tensor(").removesuffix(")")
    name = TYPE_NAMES.get(name, name if name in np.sctypeDict else "object")  # a string, sequence or map
    sizes = [size if isinstance(size, int) else 0 for size in described.shape]
    free_axes = tuple(axis for axis, size in enumerate(sizes) if size <= 0)  # the batch too
    return replace(Port.with_open_sizes(described.name, sizes, np.dtype(name)), free_axes=free_axes)


class OnnxSession:
    def __init__(self, model: bytes | Path, threads: int = 1, provider: str | None = None) -> None:
        require_extra("onnx", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would waste energy
        with refusing():
            self._session = onnxruntime.InferenceSession(model, options, providers=[provider or CPU_PROVIDER])
            # It falls back to the CPU, with no error, where a provider cannot start.
            if provider and provider not in self._session.get_providers():
                raise ModelRefused(f"{provider} does not start here")
            self._session.disable_fallback()
            self.inputs = tuple(map(port_of, self._session.get_inputs()))
            self.outputs = tuple(map(port_of, self._session.get_outputs()))

    def run(self, inputs: Sequence[NDArray[Any]], run_options: object = None) -> list[NDArray[Any]]:
        feed = {port.name: values for port, values in zip(self.inputs, inputs, strict=True)}
        with refusing():
            return list(self._session.run(None, feed, run_options))

    def invoke(self, inputs: Sequence[NDArray[Any]]) -> None:
        self.run(inputs)
