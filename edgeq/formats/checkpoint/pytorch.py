"""PyTorch checkpoints, zip and legacy, without torch."""

from __future__ import annotations

import io
import math
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.arrays import ZIP_HEADER_BYTES
from edgeq.formats.checkpoint import pickles
from edgeq.formats.checkpoint.tensor import (
    MAX_NAME_CHARACTERS,
    TYPES,
    Checkpoint,
    StoredTensor,
    checked_shape,
    damaged,
    file_reader,
    holder,
    over_limit,
)

MAX_PICKLE_BYTES = 32_000_000
MAX_NESTING = 32
MAX_ENTRIES = 1_000_000
MAX_EXPANSION = 64  # tied and expanded tensors are larger than their storage
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C

STORAGE_TYPES = {
    "Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64",
    "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool",
    "ComplexFloat": "complex64",
}  # fmt: skip

Spans = dict[str, tuple[int, int]]  # each storage's offset in the file and its bytes


@dataclass(frozen=True)
class _Storage:
    key: str
    type: str


@dataclass(frozen=True)
class _View:
    storage: _Storage
    type: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _view(storage: _Storage, offset: int, shape: object, strides: object, *unused: object) -> _View:
    return _View(
        storage, storage.type, checked_shape([offset])[0], checked_shape(shape), checked_shape(strides)
    )


def _typed_view(storage: _Storage, offset: int, shape: object, strides: object, *rest: Any) -> _View:
    return _view(_Storage(storage.key, _known_type(rest[2])), offset, shape, strides)


def _known_type(type: object) -> str:
    if not isinstance(type, str) or type not in TYPES:
        raise ValueError("not a type")
    return type


def _ordered_dict(pairs: Any = None) -> dict[Any, Any]:
    """Python 2 passed a list of pairs. It is used up, so that no file can have it copied again and again."""
    if pairs is None:
        return {}
    parts = [part for key, value in pairs for part in (key, value)]
    pairs.clear()
    return pickles.filled({}, parts)


def _first(value: object, *unused: object) -> object:
    return value


NAMES: dict[str, object] = {
    "collections.OrderedDict": _ordered_dict,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_tensor_v3": _typed_view,
    "torch._utils._rebuild_parameter": _first,
    "torch.storage.UntypedStorage": "uint8",
    **dict.fromkeys(
        ("torch.Size", "torch.device", "builtins.set", "__builtin__.set", "_codecs.encode"), _first
    ),
    **{f"torch.{name}Storage": type for name, type in STORAGE_TYPES.items()},
    **{f"torch.{type}": type for type in TYPES},
}


def is_pickle(head: bytes) -> bool:
    """Binary, or a text pickle that starts by naming something."""
    return head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") or (
        head.startswith(b"c") and head.count(b"\n") > 1 and head[1:].split(b"\n")[0].isalpha()
    )


def pickle_in(archive: zipfile.ZipFile) -> str | None:
    return next((name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"), None)


def _load(stream: io.BytesIO, path: Path, storages: dict[str, _Storage]) -> Any:
    def persistent(record: tuple[Any, ...]) -> _Storage:
        kind, type, key, _device, _count, *view = record
        if kind != "storage" or not isinstance(key, str) or any(view):
            raise ValueError("not a whole storage")
        storages[key] = _Storage(key, _known_type(type))
        return storages[key]

    return pickles.load(stream, NAMES, persistent, path)


def read_zipped(path: Path, archive: zipfile.ZipFile, pickle_name: str) -> Checkpoint:
    folder = pickle_name.removesuffix("data.pkl")
    if any(
        member.compress_type for member in archive.infolist() if member.filename.startswith(f"{folder}data")
    ):
        raise InputError(f"{path}: was compressed after saving. Load it and save it again with torch.save.")
    pickled = archive.getinfo(pickle_name)
    if pickled.compress_size != pickled.file_size:  # zipfile allocates the former
        raise damaged(path)
    if pickled.file_size > MAX_PICKLE_BYTES:
        raise over_limit(path, MAX_PICKLE_BYTES, "pickle bytes")
    if f"{folder}byteorder" in archive.namelist() and archive.open(f"{folder}byteorder").read(3) == b"big":
        raise InputError(f"{path}: is big-endian. Load it and save it again on a little-endian machine.")
    storages: dict[str, _Storage] = {}
    root, spans = _load(io.BytesIO(archive.read(pickle_name)), path, storages), {}
    with path.open("rb") as file:
        for key in storages:
            member = archive.getinfo(f"{folder}data/{key}")
            file.seek(member.header_offset)
            magic, *lengths = struct.unpack("<4s22xHH", file.read(ZIP_HEADER_BYTES))
            if magic != b"PK\x03\x04":
                raise damaged(path)
            spans[key] = (file.tell() + sum(lengths), member.file_size)
    return _checkpoint(path, root, spans)


def read_legacy(path: Path) -> Checkpoint:
    """Five pickles, then each storage after its count of values."""
    storages: dict[str, _Storage] = {}
    spans = {}
    with path.open("rb") as file:
        stream = io.BytesIO(file.read(MAX_PICKLE_BYTES))
        if _load(stream, path, {}) != LEGACY_MAGIC:
            raise InputError(f"{path}: is a pickle but not a PyTorch checkpoint. Save it with torch.save.")
        _version, _machine, root, keys = (_load(stream, path, storages) for _ in range(4))
        file.seek(stream.tell())
        for key in keys:
            if not isinstance(key, str):
                raise damaged(path)
            size = struct.unpack("<Q", file.read(8))[0] * holder(storages[key].type).itemsize
            spans[key] = (file.tell(), size)
            file.seek(size, io.SEEK_CUR)
    return _checkpoint(path, root, spans)


def _named_views(path: Path, root: object) -> Iterator[tuple[str, _View]]:
    """Nested names are joined with dots. Numbers and text, such as an epoch, are left out."""
    waiting: list[tuple[str, object, int]] = [("", root, 0)]
    entries = 0
    while waiting:
        name, value, depth = waiting.pop()
        if isinstance(value, _View):
            yield name or "tensor", value
        elif isinstance(value, dict | list | tuple):
            if (entries := entries + len(value)) > MAX_ENTRIES:
                raise over_limit(path, MAX_ENTRIES, "entries")
            if depth >= MAX_NESTING:
                raise over_limit(path, MAX_NESTING, "levels of nesting")
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, _View | dict | list | tuple):
                    if len(joined := f"{name}.{key}" if name else str(key)) > MAX_NAME_CHARACTERS:
                        raise over_limit(path, MAX_NAME_CHARACTERS, "characters in a name")
                    waiting.append((joined, item, depth + 1))


def _tensor(path: Path, view: _View, start: int, storage_bytes: int) -> StoredTensor:
    shape, strides, width = view.shape, view.strides, holder(view.type).itemsize
    steps = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    reach = steps + 1 if math.prod(shape) else 0
    if reach and (view.offset + reach) * width > storage_bytes:
        raise damaged(path, "a tensor is larger than the data stored for it")
    read = file_reader(path, start + view.offset * width, view.type)
    if all(size == 1 or strides[n] == math.prod(shape[n + 1 :]) for n, size in enumerate(shape)):
        return StoredTensor(view.type, shape, read)

    def read_strided(first: int, stop: int) -> NDArray[Any]:
        span = np.memmap(path, holder(view.type), "r", start + view.offset * width, (reach,))
        whole = np.lib.stride_tricks.as_strided(span, shape, [stride * width for stride in strides])
        return np.asarray(whole.flat[first:stop])

    return StoredTensor(view.type, shape, read_strided)


def _checkpoint(path: Path, root: object, spans: Spans) -> Checkpoint:
    size = path.stat().st_size
    if any(start + length > size for start, length in spans.values()):
        raise damaged(path)
    tensors: dict[str, StoredTensor] = {}
    for name, view in _named_views(path, root):
        if name in tensors:
            raise InputError(f"{path}: two tensors would both be named '{name[:80]}'. Rename one.")
        tensors[name] = _tensor(path, view, *spans[view.storage.key])
    if sum(tensor.stored_bytes for tensor in tensors.values()) > MAX_EXPANSION * size:
        raise over_limit(path, MAX_EXPANSION, "bytes of tensors for each byte of the file")
    return Checkpoint("pytorch", tensors, (path,))
