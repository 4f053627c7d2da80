"""The model that a program gave its runtime, as a path or as bytes."""

from __future__ import annotations

import hashlib
import io
import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from edgeq.errors import EdgeqError
from edgeq.formats.detect import is_onnx
from edgeq.store.found import Found

BLOCK_BYTES = 1 << 18
COARSE_CLOCK_S = 2.0  # a file that changed so lately can change again and keep its time stamp
EXTERNAL_WEIGHTS = b"\x0a\x08location\x12"  # how an ONNX tensor names the file that holds its values


class ModelFile:
    """Make it before the runtime loads the model, which the program may then delete."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        self.key: tuple[int, ...]  # the same for the same content, and far quicker to find than a hash
        self._bytes = model if isinstance(model, bytes) else None
        self._path = None if isinstance(model, bytes) else Path(model).absolute()
        self._file: BinaryIO | None = None
        if self._path is None:
            self.size_bytes = len(self._bytes or b"")
            self.key = (self.size_bytes, hash(self._bytes))
            return
        status = self._path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise EdgeqError("It is not a regular file.")
        self.size_bytes, self._version = status.st_size, _version(status)
        self.key = (*self._version, status.st_ctime_ns)
        self._file = self._path.open("rb", buffering=0)
        if abs(time.time() - status.st_ctime) < COARSE_CLOCK_S:
            self.key += (_checksum(self._file),)

    @property
    def label(self) -> str:
        return self._path.name if self._path else "a model that came as bytes"

    @contextmanager
    def content(self) -> Iterator[BinaryIO]:
        if self._path is None:
            yield io.BytesIO(self._bytes or b"")
            return
        self._file = self._file or self._path.open("rb", buffering=0)
        self._file.seek(0)
        yield self._file
        if _version(os.fstat(self._file.fileno())) != self._version:
            raise EdgeqError("Its file has changed since the program loaded it.")

    def identify(self, suffix: str) -> tuple[Found, bool]:
        """And whether it is one whole model of that format."""
        digest, is_whole, before = hashlib.sha256(), True, b""
        with self.content() as content:
            for block in _blocks(content):
                digest.update(block)
                if suffix == ".onnx":
                    is_whole &= bool(before or is_onnx(block)) and EXTERNAL_WEIGHTS not in before + block
                    before = block[-len(EXTERNAL_WEIGHTS) :]
        sha256 = digest.hexdigest()
        stem = self._path.stem if self._path else f"model-{sha256[:8]}"
        return Found(stem, suffix, sha256, self.size_bytes), is_whole

    def close_file(self) -> None:
        """`content` then opens it again by its path."""
        if self._file:
            self._file.close()
            self._file = None

    def release(self) -> None:
        self.close_file()
        self._bytes = None


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    while block := file.read(BLOCK_BYTES):
        yield block


def _checksum(file: BinaryIO) -> int:
    checksum = 0
    for block in _blocks(file):
        checksum = zlib.crc32(block, checksum)
    return checksum
