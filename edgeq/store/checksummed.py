"""JSON files with a format version and a checksum, so that rot is found and never believed."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from edgeq.errors import EdgeqError, InputError
from edgeq.files import write_atomically

FORMAT_VERSION = 1
Value = TypeVar("Value")


class Damaged(EdgeqError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: is missing or damaged. 'edgeq run --once' repairs the store.")
        self.path = path


class NewerStore(InputError):
    """Nothing may be written to, or repaired in, a store that a later edgeq made."""


def _checksum(content: Any) -> int:
    """It starts from the version, so a rotted version is not taken for a newer edgeq's."""
    return zlib.crc32(json.dumps(content, sort_keys=True).encode(), FORMAT_VERSION - 1)


def write_checksummed(path: Path, content: Mapping[str, object]) -> None:
    document = {"version": FORMAT_VERSION, "crc32": _checksum(content), "content": content}
    write_atomically(path, json.dumps(document, indent=1).encode())


def read_checksummed(path: Path, build: Callable[[Any], Value]) -> Value:
    try:
        document = json.loads(path.read_bytes())
        version = document["version"]
        checksum_matches = document.get("crc32") == _checksum(document.get("content"))
        if version == FORMAT_VERSION and checksum_matches:
            return build(document["content"])
    except PermissionError:
        raise EdgeqError(f"{path}: permission denied. Run this as the store's owner.") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Damaged(path) from None
    if isinstance(version, int) and version > FORMAT_VERSION and not checksum_matches:
        raise NewerStore(
            f"{path}: format version {version} is newer than this edgeq knows ({FORMAT_VERSION}). "
            "Upgrade edgeq, or use another --state-dir."
        )
    raise Damaged(path)
