"""A model on XNNPACK through LiteRT's C library, which loads without stopping Python's other threads.

LiteRT's Python interpreter holds the GIL while XNNPACK packs the weights. Its CompiledModel can keep them in
a cache, but holds the GIL through every inference. ctypes releases it for both, and needs no cache on disk.
"""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.runtime.backends import runtime_folder
from edgeq.runtime.interpreter import RECURRENT_OPERATORS, ModelRefused, Session, runtime_version

# The C functions' arguments change between releases, and a wrong call would crash the application.
TESTED_RUNTIMES = ("ai_edge_litert 2.4.",)
CPU_ACCELERATOR, INTEGER_TYPE, ERROR_SEVERITY = 1, 2, 3
ACCELERATORS_TAG, LEAST_SEVERITY_TAG = 24, 25
ALIGNMENT_BYTES = 64
TENSOR_TYPE_BYTES = 256  # room for a LiteRtRankedTensorType, which is only handed back
# These keep state that only the interpreter can reset, or give a tensor a size that follows the input.
INTERPRETER_ONLY = {
    *RECURRENT_OPERATORS,
    "VAR_HANDLE",
    *("IF", "WHILE", "WHERE", "UNIQUE", "SEGMENT_SUM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
}


class _IntegerOption(ctypes.Structure):
    """A LiteRtEnvOption that holds an integer."""

    _fields_ = (
        ("tag", ctypes.c_int),
        ("padding", ctypes.c_int),
        ("type", ctypes.c_int),
        ("value", ctypes.c_int64),
    )


# With LiteRT's defaults, each load would look for a GPU and print a dozen lines.
_ENVIRONMENT = (_IntegerOption * 2)(
    _IntegerOption(tag=LEAST_SEVERITY_TAG, type=INTEGER_TYPE, value=ERROR_SEVERITY),
    _IntegerOption(tag=ACCELERATORS_TAG, type=INTEGER_TYPE, value=CPU_ACCELERATOR),
)


@cache
def _library() -> ctypes.CDLL:
    folder = runtime_folder()
    if folder is None or not runtime_version().startswith(TESTED_RUNTIMES):
        raise ModelRefused("this runtime's C library is not a tested one")
    try:
        return ctypes.CDLL(str(folder / "libLiteRt.so"))
    except OSError as error:
        raise ModelRefused(str(error)) from None


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), f"LiteRt{function}")(*arguments):
        raise ModelRefused(f"LiteRt{function} failed with status {status}")


def _get(function: str, *arguments: object) -> c_void_p:
    """Call a function whose last argument receives its result."""
    result = c_void_p()
    _call(function, *arguments, byref(result))
    return result


def _aligned_array(port: Port) -> NDArray[Any]:
    size = math.prod(port.shape) * port.dtype.itemsize
    raw = np.zeros(size + 2 * ALIGNMENT_BYTES, np.uint8)  # XNNPACK may read a little past the end
    start = -raw.ctypes.data % ALIGNMENT_BYTES
    return raw[start : start + size].view(port.dtype).reshape(port.shape)


def _require_fixed_graph(plain: Session) -> None:
    operators = {node["op_name"] for node in plain.interpreter._get_ops_details()}  # no public call tells
    outputs = plain.interpreter.get_output_details()
    if operators & INTERPRETER_ONLY or any(-1 in port["shape_signature"][1:] for port in outputs):
        raise ModelRefused("it keeps state, or has a shape that is not fixed")
    if len(plain.interpreter.get_signature_list()) > 1:
        raise ModelRefused("it has several signatures")


class CApiSession:
    """Takes only inputs of the ports' shapes. Not safe across threads."""

    def __init__(self, model: bytes, threads: int = 1) -> None:
        _library()
        plain = Session(model, xnnpack=False)  # packs nothing, and so loads at once
        _require_fixed_graph(plain)
        self.inputs, self.outputs = plain.inputs, plain.outputs
        self._input_arrays = [_aligned_array(port) for port in self.inputs]
        self._output_arrays = [_aligned_array(port) for port in self.outputs]
        self._handles = ExitStack()
        weakref.finalize(self, self._handles.close).atexit = False  # another thread may still be running it
        self._model = model  # the runtime does not copy it

        environment = self._create("Environment", "", len(_ENVIRONMENT), _ENVIRONMENT)
        loaded = self._create("Model", "FromBuffer", environment, model, c_size_t(len(model)))
        self._compiled = self._create("CompiledModel", "", environment, loaded, self._options(threads))
        signature = _get("GetModelSignature", loaded, c_size_t(0))
        self._input_buffers = self._bind(signature, "Input", plain.input_indices, self._input_arrays)
        self._output_buffers = self._bind(signature, "Output", plain.output_indices, self._output_arrays)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        for array, values in zip(self._input_arrays, inputs, strict=True):
            if (values.shape, values.dtype) != (array.shape, array.dtype):
                raise ModelRefused(f"it takes {array.dtype} {array.shape}, not {values.dtype} {values.shape}")
            array[...] = values
        reads, writes = self._input_buffers, self._output_buffers
        counted = (c_size_t(len(reads)), reads, c_size_t(len(writes)), writes)
        _call("RunCompiledModel", self._compiled, c_size_t(0), *counted)
        return [array.copy() for array in self._output_arrays]

    def _create(self, kind: str, source: str, *arguments: object) -> c_void_p:
        handle = _get(f"Create{kind}{source}", *arguments)
        self._handles.callback(getattr(_library(), f"LiteRtDestroy{kind}"), handle)
        return handle

    def _options(self, threads: int) -> c_void_p:
        options = self._create("Options", "")
        _call("SetOptionsHardwareAccelerators", options, CPU_ACCELERATOR)
        # The options own this TOML text, and free it.
        libc = ctypes.CDLL(None)
        libc.strdup.restype = c_void_p
        text = c_void_p(libc.strdup(f"num_threads = {threads}\n".encode()))
        _call("AddOpaqueOptions", options, _get("CreateOpaqueOptions", b"cpu_options", text, libc.free))
        return options

    def _bind(
        self, signature: c_void_p, side: str, indices: list[int], arrays: list[NDArray[Any]]
    ) -> ctypes.Array[c_void_p]:
        """A buffer on each array, in the signature's order, which may not be the interpreter's."""
        by_tensor = dict(zip(indices, arrays, strict=True))
        buffers = []
        for position in map(c_size_t, range(len(arrays))):
            tensor = _get(f"GetSignature{side}TensorByIndex", signature, position)
            index, tensor_type = ctypes.c_uint32(), ctypes.create_string_buffer(TENSOR_TYPE_BYTES)
            _call("GetTensorIndex", tensor, byref(index))
            _call("GetRankedTensorType", tensor, tensor_type)
            needs = _get(f"GetCompiledModel{side}BufferRequirements", self._compiled, c_size_t(0), position)
            array = by_tensor.pop(index.value, None)
            if array is None or _get("GetTensorBufferRequirementsBufferSize", needs).value != array.nbytes:
                raise ModelRefused("its signature does not match its ports")
            memory = (c_void_p(array.ctypes.data), c_size_t(array.nbytes), None)
            buffers.append(self._create("TensorBuffer", "FromHostMemory", tensor_type, *memory))
        return (c_void_p * len(buffers))(*buffers)
