"""Named tensors that stay on disk until a part of one is read."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.kernels import bfloat16
from edgeq.kernels.linear import Floats

if TYPE_CHECKING:
    from edgeq.kernels.scheme import Scheme

MAX_TENSORS = 100_000
MAX_RANK = 16
MAX_AXIS = 2**40
MAX_NAME_CHARACTERS = 1024
PIECE_VALUES = 1 << 20

# Each type's name in safetensors, and the NumPy type that holds its bytes.
TYPES = {
    "float64": ("F64", "<f8"), "float32": ("F32", "<f4"), "float16": ("F16", "<f2"),
    "bfloat16": ("BF16", "<u2"), "float8_e4m3fn": ("F8_E4M3", "u1"), "float8_e5m2": ("F8_E5M2", "u1"),
    "int64": ("I64", "<i8"), "int32": ("I32", "<i4"), "int16": ("I16", "<i2"), "int8": ("I8", "i1"),
    "uint64": ("U64", "<u8"), "uint32": ("U32", "<u4"), "uint16": ("U16", "<u2"), "uint8": ("U8", "u1"),
    "bool": ("BOOL", "?"), "complex64": ("C64", "<c8"),
}  # fmt: skip
FLOAT_TYPES = ("float64", "float32", "float16", "bfloat16")

Read = Callable[[int, int], NDArray[Any]]


def holder(type: str) -> np.dtype[Any]:
    return np.dtype(TYPES[type][1])


@dataclass(frozen=True, eq=False)
class StoredTensor:
    type: str
    shape: tuple[int, ...]
    read: Read  # values from start to stop in row-major order, as the type's holder
    scheme: Scheme | None = None  # of a packed tensor, which reads as float32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.type in FLOAT_TYPES

    @property
    def stored_bytes(self) -> int:
        if self.scheme is None:
            return self.size * holder(self.type).itemsize
        return sum(np.dtype(t).itemsize * n for t, n in self.scheme.stored_sizes(self.shape).values())

    def floats(self, start: int, stop: int) -> Floats:
        values = self.read(start, stop)
        with np.errstate(over="ignore", invalid="ignore"):
            return bfloat16.widened(values) if self.type == "bfloat16" else np.asarray(values, np.float32)

    def pieces(self, step: int = PIECE_VALUES) -> Iterator[tuple[int, int]]:
        return ((start, min(start + step, self.size)) for start in range(0, self.size, step))


@dataclass(frozen=True, eq=False)
class Checkpoint:
    format: str
    tensors: Mapping[str, StoredTensor]
    files: tuple[Path, ...]
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files)


def damaged(path: Path, how: str = "is cut short or damaged") -> InputError:
    return InputError(f"{path}: {how}. Copy or save it again.")


def over_limit(path: Path, limit: int, what: str) -> InputError:
    return InputError(f"{path}: is over the limit of {limit:,} {what}. Split it, or save only the weights.")


def checked_shape(sizes: object) -> tuple[int, ...]:
    if not isinstance(sizes, list | tuple) or len(sizes) > MAX_RANK:
        raise ValueError("not a shape")
    if not all(type(size) is int and 0 <= size <= MAX_AXIS for size in sizes):
        raise ValueError("not a shape")
    return tuple(sizes)


def file_reader(path: Path, offset: int, type: str) -> Read:
    """Read, not mapped: mapped pages would count against the job's memory until the end."""

    def read(start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, holder(type))
        with path.open("rb") as file:
            file.seek(offset + start * values.itemsize, os.SEEK_SET)
            if file.readinto(values.view(np.uint8).data) != values.nbytes:
                raise damaged(path)
        return values

    return read


def numeric_type(dtype: np.dtype[Any], name: str, origin: object) -> str:
    if dtype.name not in TYPES:
        raise InputError(f"{origin}: '{name}' holds {dtype.name} values. Save only arrays of numbers.")
    return dtype.name


def array_tensor(array: NDArray[Any], name: str, origin: object) -> StoredTensor:
    type = numeric_type(array.dtype, name, origin)

    def read(start: int, stop: int) -> NDArray[Any]:
        values = (array.reshape(-1) if array.flags.c_contiguous else array.flat)[start:stop]
        native = values.astype(values.dtype.newbyteorder("<"), copy=False)
        return native.view(holder(type))

    return StoredTensor(type, array.shape, read)
