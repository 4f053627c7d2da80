""".npy and .npz files, read one row at a time so that memory does not grow with the file."""

from __future__ import annotations

import io
import math
import os
import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.files import SCRATCH_FOLDER, require_file

MAX_ARRAYS = 4096
MAX_EXPANDED_BYTES = 16_000_000_000
MAX_HEADER_BYTES = 10_240  # NumPy reads as much as a header claims before it checks that
ZIP_HEADER_BYTES = 30

_DAMAGE = (
    ValueError, TypeError, SyntaxError, EOFError, OSError, RuntimeError, OverflowError,
    struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class StoredArray:
    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    column_major: bool

    def row(self, index: int) -> NDArray[Any]:
        if self.column_major:
            return np.array(np.memmap(self.file, self.dtype, "r", self.offset, self.shape, "F")[index])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        raw = os.pread(self.file.fileno(), size, self.offset + index * size)
        return np.frombuffer(raw, self.dtype).reshape(self.shape[1:])

    def whole(self) -> NDArray[Any]:
        return self.with_shape((1, *self.shape)).row(0)

    def with_shape(self, shape: tuple[int, ...]) -> StoredArray:
        """Only axes of size 1 may come or go."""
        return replace(self, shape=shape)


def is_npy(head: bytes) -> bool:
    return head.startswith(b"\x93NUMPY")


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """Every array of the file by name; a .npy file's one array is called x."""
    size = require_file(path)
    file = path.open("rb")
    head = os.pread(file.fileno(), 8, 0)
    if not is_npy(head) and not head.startswith(b"PK"):
        file.close()
        raise InputError(f"{path}: is not a .npz or .npy file. Save it with numpy.savez or numpy.save.")
    with _reading(path):
        return {"x": _array(path, file, 0, size)} if is_npy(head) else _members(path, file, size)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"{path}: is cut short or damaged. Save or copy it again.") from None


def require_bounded_methods(members: list[zipfile.ZipInfo], origin: object) -> None:
    """zipfile expands a block of bzip2 or LZMA whole, however large, whatever size the archive states."""
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise InputError(f"{origin}: is damaged, or zipped by another method than deflate. Save it again.")


def _members(path: Path, file: IO[bytes], size: int) -> dict[str, StoredArray]:
    archive = zipfile.ZipFile(file)
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    require_bounded_methods(members, path)
    expanded = sum(m.file_size for m in members if m.compress_type != zipfile.ZIP_STORED)
    if len(members) > MAX_ARRAYS or expanded > MAX_EXPANDED_BYTES:
        raise InputError(
            f"{path}: is over the limit of {MAX_ARRAYS} arrays or {MAX_EXPANDED_BYTES:,} expanded bytes. "
            "Save fewer."
        )
    scratch = _scratch_file(path, expanded) if expanded else file
    arrays = {}
    for member in members:
        if member.compress_type == zipfile.ZIP_STORED:
            extras = struct.unpack("<HH", os.pread(file.fileno(), 4, member.header_offset + 26))
            start = member.header_offset + ZIP_HEADER_BYTES + sum(extras)
            array = _array(path, file, start, min(start + member.file_size, size))
        else:
            start = scratch.seek(0, os.SEEK_END)
            shutil.copyfileobj(archive.open(member), scratch)
            scratch.flush()
            array = _array(path, scratch, start, scratch.tell())
        arrays[member.filename.removesuffix(".npy")] = array
    return arrays


def _scratch_file(path: Path, size_bytes: int) -> IO[bytes]:
    """A compressed member cannot be read out of order, so it is expanded once."""
    folder = SCRATCH_FOLDER or tempfile.gettempdir()
    if shutil.disk_usage(folder).free < 2 * size_bytes:
        raise InputError(
            f"{path}: {folder} has no room to expand it. Save it uncompressed, with numpy.savez."
        )
    return tempfile.TemporaryFile(dir=folder)


def _array(path: Path, file: IO[bytes], start: int, end: int) -> StoredArray:
    npy, head = np.lib.format, io.BytesIO(os.pread(file.fileno(), MAX_HEADER_BYTES, start))
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(head)
    start += head.tell()
    if dtype.hasobject:
        raise InputError(f"{path}: holds Python objects, which are never loaded. Save arrays of numbers.")
    if not all(type(size) is int and size >= 0 for size in shape):  # NumPy lets True pass for 1
        raise ValueError("not a shape")
    if start + math.prod(shape) * dtype.itemsize > end:
        raise ValueError("the header promises more than the file holds")
    return StoredArray(file, start, shape, dtype, column_major and 0 not in shape)
