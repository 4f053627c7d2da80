"""Writes that survive a power cut: temporary file, fsync, rename."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edgeq.errors import EdgeqError, InputError

TEMPORARY_PREFIX = ".tmp-"
# /tmp is often memory on a board.
SCRATCH_FOLDER = "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else None

PathName = str | os.PathLike[str]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "edgeq")


def temporary_beside(path: Path) -> Path:
    return path.with_name(f"{TEMPORARY_PREFIX}{os.getpid()}-{os.urandom(4).hex()}")


def sync_directory(directory: Path) -> None:
    # Android's shared storage refuses to open or sync a folder.
    with suppress(PermissionError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once the block ends well."""
    temporary = temporary_beside(path)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
        sync_directory(path.parent)
    except OSError as error:
        raise EdgeqError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Check the folder's free space and permissions."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def require_file(path: Path, limit_bytes: int | None = None) -> int:
    """The size of a readable regular file; anything else is the user's to fix."""
    try:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "no such file"
            raise InputError(f"{path}: {problem}. Check the path.")
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    if limit_bytes is not None and size > limit_bytes:
        raise InputError(f"{path}: {size:,} bytes is over the limit of {limit_bytes:,}. Use a smaller file.")
    return size


def require_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before long work starts, a path that cannot be written or that is an input."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file. Name the file to write.")
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such folder. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent}: cannot be written to. Choose another folder.")
    if any(other is not None and other.resolve() == path.resolve() for other in inputs):
        raise InputError(f"{path}: this command already uses that file. Choose another name for the output.")


def sha256_of(path: Path) -> str:
    import hashlib

    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def decode_text(content: bytes) -> str:
    """UTF-8, -16 or -32, with or without a BOM, as the JSON library reads bytes. Raises UnicodeError."""
    import json

    class Unparsed(json.JSONDecoder):
        def decode(self, s: str, *_: object) -> str:
            return s

    return str(json.loads(content, cls=Unparsed))
