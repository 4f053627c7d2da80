"""The safetensors file: a length, a JSON header, then the tensors' bytes.

The stock library has no wheel for Termux, gives NumPy no bfloat16, and writes only from memory.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.checkpoint.tensor import (
    TYPES,
    Checkpoint,
    StoredTensor,
    checked_shape,
    damaged,
    file_reader,
    holder,
    over_limit,
)

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
METADATA = "__metadata__"
TYPE_OF_CODE = {code: type for type, (code, _) in TYPES.items()}

Layout = Mapping[str, tuple[str, tuple[int, ...]]]  # each tensor's type and shape


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{"


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, object]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return entries


def read_safetensors(path: Path) -> Checkpoint:
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > size:
            raise damaged(path, "its header is longer than the file")
        if length > MAX_HEADER_BYTES:
            raise over_limit(path, MAX_HEADER_BYTES, "header bytes")
        header = json.loads(file.read(length).decode(), object_pairs_hook=without_repeats)
    metadata = header.pop(METADATA, None) or {}
    if not all(isinstance(value, str) for value in metadata.values()):
        raise damaged(path, "its metadata is not text")
    tensors, reached = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in TYPE_OF_CODE:
            raise InputError(f"{path}: type {str(entry['dtype'])[:20]} is not known. Save it as float32.")
        type, (start, stop) = TYPE_OF_CODE[entry["dtype"]], checked_shape(entry["data_offsets"])
        tensors[name] = StoredTensor(
            type, checked_shape(entry["shape"]), file_reader(path, 8 + length + start, type)
        )
        if (start, stop) != (reached, reached + tensors[name].stored_bytes):
            raise damaged(path, f"the size or place that its header gives for '{name[:80]}' is wrong")
        reached = stop
    if 8 + length + reached != size:
        raise damaged(path, f"its header describes {8 + length + reached:,} bytes but it has {size:,}")
    return Checkpoint("safetensors", tensors, (path,), metadata)


def _header(layout: Layout, metadata: Mapping[str, str]) -> tuple[bytes, dict[str, tuple[int, int]]]:
    entries: dict[str, object] = {METADATA: dict(sorted(metadata.items()))}
    spans, reached = {}, 0
    # The widest types come first, so that every tensor is aligned.
    for name in sorted(layout, key=lambda name: (-holder(layout[name][0]).itemsize, name)):
        type, shape = layout[name]
        spans[name] = (reached, reached := reached + math.prod(shape) * holder(type).itemsize)
        entries[name] = {"dtype": TYPES[type][0], "shape": shape, "data_offsets": spans[name]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, spans


def file_bytes(layout: Layout, metadata: Mapping[str, str]) -> int:
    header, spans = _header(layout, metadata)
    return len(header) + max((stop for _, stop in spans.values()), default=0)


class Writer:
    """Takes each tensor in pieces, in any order among the tensors."""

    def __init__(self, file: BinaryIO, layout: Layout, metadata: Mapping[str, str]) -> None:
        header, self._unwritten = _header(layout, metadata)
        self._file, self._start = file, file.write(header)

    def append(self, name: str, values: NDArray[Any]) -> None:
        start, stop = self._unwritten[name]
        assert start + values.nbytes <= stop, name
        self._file.seek(self._start + start)
        self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        self._unwritten[name] = (start + values.nbytes, stop)

    def finish(self) -> None:
        assert all(start == stop for start, stop in self._unwritten.values())
