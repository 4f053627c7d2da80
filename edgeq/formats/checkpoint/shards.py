"""A checkpoint in several files, listed by an index as Hugging Face writes it."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import decode_text, require_file
from edgeq.formats.checkpoint.safetensors import without_repeats
from edgeq.formats.checkpoint.tensor import Checkpoint, over_limit

MAX_INDEX_BYTES = 20_000_000
MAX_SHARDS = 1000
MAX_FILE_NAME = 255
IN_A_FOLDER = (
    "*.safetensors.index.json",
    "*.safetensors",
    "*.index.json",
    "pytorch_model.bin",
    "*.pt",
    "*.pth",
)


def is_index(head: bytes) -> bool:
    try:
        return decode_text(head[:64]).lstrip().startswith("{")
    except UnicodeError:
        return False


def checkpoint_in(folder: Path) -> Path:
    for pattern in IN_A_FOLDER:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            raise InputError(f"{folder}: holds both {found[0].name} and {found[1].name}. Name one of them.")
        if found:
            return found[0]
    raise InputError(f"{folder}: holds no SavedModel, shard index or weights. Name the model's file.")


def _weight_map(path: Path) -> dict[str, str]:
    require_file(path, MAX_INDEX_BYTES)
    try:
        index = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON ({error}). Copy the shard index again.") from None
    shards = index.get("weight_map")
    if not shards or not isinstance(shards, dict) or not all(isinstance(n, str) for n in shards.values()):
        raise InputError(f"{path}: is not a shard index, as no 'weight_map' names files. Name the weights.")
    return shards


def read_shards(path: Path, read_shard: Callable[[Path], Checkpoint]) -> Checkpoint:
    weight_map = _weight_map(path)
    names = sorted(set(weight_map.values()))
    if len(names) > MAX_SHARDS:
        raise over_limit(path, MAX_SHARDS, "shards")
    for name in names:
        # Only the name is checked: a Hugging Face cache is a folder of links to its blobs.
        if name in ("", ".", "..") or set(name) & set("/\\\0") or len(name) > MAX_FILE_NAME:
            raise InputError(f"{path}: shard '{name[:80]}' is not in its folder. List plain file names.")
    shards = {name: read_shard(path.with_name(name)) for name in names}
    for tensor, name in weight_map.items():
        if tensor not in shards[name].tensors:
            raise InputError(f"{path}: {name} does not hold '{tensor[:80]}'. Copy all the files again.")
    tensors = {tensor: shards[name].tensors[tensor] for tensor, name in weight_map.items()}
    for name, shard in shards.items():
        if unlisted := shard.tensors.keys() - tensors.keys():
            raise InputError(f"{path}: does not list '{min(unlisted)[:80]}' of {name}. Copy it again.")
    files = (path, *(path.with_name(name) for name in names))
    return Checkpoint(f"sharded {shards[names[0]].format}", tensors, files, shards[names[0]].metadata)
