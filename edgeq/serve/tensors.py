"""The bodies of the Open Inference Protocol, with its binary extension. It runs in a worker."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.client.entry_point import Arrays, EntryPoint
from edgeq.client.inputs import position_of, require_in_range
from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.units import format_shape

MOST_JSON_BYTES = 32_000_000  # parsed, it takes ten times as much
DATATYPES = {"bool": "BOOL", "float16": "FP16", "float32": "FP32", "float64": "FP64"} | {
    f"{sign}int{bits}": f"{sign}int{bits}".upper() for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class InferRequest:
    inputs: Arrays
    wanted: list[tuple[int, bool]]  # each output's position, and whether it goes as binary
    id: object
    sequence: str | None  # Triton's `sequence_id`
    starts_sequence: bool


def datatype_of(dtype: np.dtype[Any]) -> str:
    return DATATYPES.get(dtype.name, "BYTES")


def describe(port: Port) -> dict[str, object]:
    shape = [-1 if axis in port.free_axes else size for axis, size in enumerate(port.shape)]
    return {"name": port.name, "datatype": datatype_of(port.dtype), "shape": shape}


def read_request(body: memoryview, json_bytes: int, ports: EntryPoint) -> InferRequest:
    if json_bytes > min(len(body), MOST_JSON_BYTES):
        raise InputError(
            f"The JSON is cut short, or over {MOST_JSON_BYTES:,} bytes. Send large tensors as binary."
        )
    try:
        document = json.loads(bytes(body[:json_bytes]))
        described, parameters = document["inputs"], document.get("parameters") or {}
        is_binary = bool(parameters.get("binary_data_output"))
        wanted = [
            (
                _output_position(each, ports),
                bool((each.get("parameters") or {}).get("binary_data", is_binary)),
            )
            for each in document.get("outputs") or [{"name": port.name} for port in ports.outputs]
        ]
        sequence = str(parameters["sequence_id"]) if parameters.get("sequence_id") else None
        inputs = _read_inputs(described, body[json_bytes:], ports.inputs)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:120]
        raise InputError(
            f"The request is not understood ({problem}). "
            "It needs 'inputs', each with a name, shape, datatype and data."
        ) from None
    return InferRequest(inputs, wanted, document.get("id"), sequence, bool(parameters.get("sequence_start")))


def _output_position(asked: Any, ports: EntryPoint) -> int:
    if (asked.get("parameters") or {}).keys() & {"classification", "shared_memory_region"}:
        raise InputError("Only the binary extension is served. Ask for the output itself.")
    return position_of(asked["name"], ports.outputs, "output")


def _read_inputs(described: Any, binary: memoryview, ports: Sequence[Port]) -> Arrays:
    arrays: dict[int, NDArray[Any]] = {}
    for each in described:
        port = ports[position := position_of(each["name"], ports)]
        shape = tuple(each["shape"])
        if not all(type(size) is int for size in shape) or not port.takes(shape):
            wanted = format_shape(port.shape, port.free_axes)
            raise InputError(
                f"'{port.name}' takes the shape {wanted}, not {str(list(shape))[:60]}. Resize it."
            )
        if each["datatype"] != datatype_of(port.dtype) or port.dtype.name not in DATATYPES:
            given = str(each["datatype"])[:20]
            raise InputError(
                f"'{port.name}' takes numbers of the type {datatype_of(port.dtype)}, not {given}."
            )
        if (size := (each.get("parameters") or {}).get("binary_data_size")) is None:
            values = _from_json(each["data"], port)
        else:
            values, binary = np.frombuffer(binary[:size], np.uint8), binary[size:]
            values = (
                values.view(port.dtype)
                if len(values) == size and not size % port.dtype.itemsize
                else values[:0]
            )
        if values.size != math.prod(shape):
            raise InputError(
                f"'{port.name}' needs {math.prod(shape):,} values for its shape. Its data is another length."
            )
        # A copy, which is aligned, and which the next request does not overwrite.
        arrays[position] = values.reshape(shape).copy()
    if len(arrays) != len(ports) or len(described) != len(ports):
        raise InputError(
            f"The model takes each of these inputs once: {', '.join(port.name for port in ports)}."
        )
    if len(binary):
        raise InputError(
            f"The body has {len(binary):,} bytes more than its inputs say. Check binary_data_size."
        )
    return [arrays[position] for position in range(len(ports))]


def _from_json(data: Any, port: Port) -> NDArray[Any]:
    # As objects first, since NumPy would pad every value to the length of one long text.
    values = np.array(data, object)
    if not set(map(type, values.flat)) <= ({int, float} if port.dtype.kind == "f" else {int, bool}):
        raise InputError(f"'{port.name}' takes {datatype_of(port.dtype)}, and its data holds something else.")
    if port.dtype.kind != "f" and values.size:
        require_in_range(np.array(data), port)
    return values.astype(port.dtype)


def write_reply(
    name: str, request: InferRequest, outputs: Arrays, ports: EntryPoint
) -> list[bytes | memoryview]:
    """The JSON, and then each binary output."""
    described: list[dict[str, object]] = []
    binary: list[bytes | memoryview] = []
    for position, is_binary in request.wanted:
        values = outputs[position]
        if not isinstance(values, np.ndarray) or values.dtype.name not in DATATYPES:
            raise InputError(
                f"'{ports.outputs[position].name}' is no array of numbers. Ask for other outputs."
            )
        output: dict[str, object] = {
            "name": ports.outputs[position].name,
            "datatype": datatype_of(values.dtype),
        }
        output["shape"] = values.shape
        if is_binary:
            binary.append(values.reshape(-1).view(np.uint8).data)
            output["parameters"] = {"binary_data_size": values.nbytes}
        else:
            output["data"] = values.reshape(-1).tolist()
        described.append(output)
    reply = {"model_name": name, "model_version": "1", "outputs": described}
    return [json.dumps(reply if request.id is None else reply | {"id": request.id}).encode(), *binary]
