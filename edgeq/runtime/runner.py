"""A model loaded on one back end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from numpy.typing import NDArray

from edgeq.bundled import bundled_folder
from edgeq.formats.port import Port
from edgeq.runtime.backends import BUILTIN, GPU, HALF_PRECISION, XNNPACK, Backend
from edgeq.runtime.c_api import CApiSession
from edgeq.runtime.interpreter import ModelRefused, Session, runtime_module

SLOW_TO_LOAD_BYTES = 1_000_000  # a smaller model is packed in a millisecond or two


class LibraryRefused(ModelRefused):
    """A delegate's library does not load, whatever the model."""


class Runner(Protocol):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]: ...


def open_runner(model: bytes, backend: Backend, threads: int = 1, background: bool = False) -> Runner:
    """With `background`, Python's other threads go on while a large model loads, where the runtime allows."""
    if backend.library:
        return Session(model, threads, delegates=[_load_delegate(backend)])
    if backend.name == GPU.name:
        return GpuSession(model)
    if backend == HALF_PRECISION:
        from edgeq.runtime.half_precision import allowing_half_precision  # the schema is slow to import

        model = allowing_half_precision(model)
    if background and backend != BUILTIN and len(model) >= SLOW_TO_LOAD_BYTES:
        with suppress(ModelRefused):
            return CApiSession(model, threads)
    return Session(model, threads, backend != BUILTIN)


def default_backend() -> Backend:
    """XNNPACK, unless the runtime was built without it, as the wheel for 32-bit Arm was."""
    model = (bundled_folder("demo") / "meter.tflite").read_bytes()
    return BUILTIN if delegated_share(Session(model), model, XNNPACK) == 0 else XNNPACK


def _load_delegate(backend: Backend) -> Any:
    try:
        return runtime_module().load_delegate(backend.library, backend.options)
    except (OSError, ValueError, AttributeError) as error:
        raise LibraryRefused(" ".join(str(error).split())[:300]) from None


class GpuSession:
    """LiteRT's GPU accelerator, behind the ports of the ordinary interpreter."""

    def __init__(self, model: bytes) -> None:
        plain = Session(model, xnnpack=False)
        self.inputs, self.outputs = plain.inputs, plain.outputs
        try:
            from ai_edge_litert.compiled_model import CompiledModel
            from ai_edge_litert.hardware_accelerator import HardwareAccelerator

            self._model = model  # the runtime does not copy it
            self.compiled = compiled = CompiledModel.from_buffer(model, HardwareAccelerator.GPU)
            signature = compiled.get_signature_by_index(0)
            self._input_buffers = compiled.create_input_buffers(0)
            self._output_buffers = compiled.create_output_buffers(0)
            # A signature may list the ports in another order than the interpreter does.
            inputs, outputs = (
                [details(signature["key"])[name]["index"] for name in signature[side]]
                for side, details in (
                    ("inputs", compiled.get_input_tensor_details),
                    ("outputs", compiled.get_output_tensor_details),
                )
            )
            self._writes = [
                self._input_buffers[inputs.index(port["index"])]
                for port in plain.interpreter.get_input_details()
            ]
            self._reads = [
                self._output_buffers[outputs.index(port["index"])]
                for port in plain.interpreter.get_output_details()
            ]
        except (ImportError, RuntimeError, ValueError, LookupError) as error:
            raise ModelRefused(f"the GPU does not take it ({' '.join(str(error).split())[:200]})") from None

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            for buffer, values in zip(self._writes, inputs, strict=True):
                buffer.write(values)
            self.compiled.run_by_index(0, self._input_buffers, self._output_buffers)
            return [
                buffer.read(math.prod(port.shape), port.dtype.type).reshape(port.shape)
                for buffer, port in zip(self._reads, self.outputs, strict=True)
            ]
        except (RuntimeError, ValueError) as error:
            raise ModelRefused(" ".join(str(error).split())[:300]) from None


def delegated_share(runner: Runner, model: bytes, backend: Backend) -> float | None:
    """The share of the operators that this back end took from the built-in kernels."""
    if isinstance(runner, GpuSession):
        return 1.0 if runner.compiled.is_fully_accelerated() else None
    if backend.library:  # without XNNPACK, which takes what the delegate leaves
        runner = Session(model, xnnpack=False, delegates=[_load_delegate(backend)])
    assert isinstance(runner, Session)
    try:
        nodes = runner.interpreter._get_ops_details()  # no public call tells
    except (AttributeError, ValueError, RuntimeError):
        return None
    # Delegate nodes follow the originals that they replace, so they overwrite them as producers.
    producers = {int(tensor): node for node in nodes for tensor in node["outputs"]}
    reached: dict[int, bool] = {}
    wanted = [port["index"] for port in runner.interpreter.get_output_details()]
    while wanted:
        if (node := producers.get(int(wanted.pop()))) and node["index"] not in reached:
            reached[node["index"]] = node["op_name"] != "DELEGATE"
            wanted += list(node["inputs"])
    if all(reached.values()):
        return 0.0
    return round(1 - sum(reached.values()) / sum(node["op_name"] != "DELEGATE" for node in nodes), 3)
