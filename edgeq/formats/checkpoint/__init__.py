"""Weights with no graph: safetensors, PyTorch, .npz and registered formats."""

from __future__ import annotations

import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.arrays import is_npy
from edgeq.formats.checkpoint import pytorch, shards
from edgeq.formats.checkpoint.npz import read_npz
from edgeq.formats.checkpoint.packed import unpacked
from edgeq.formats.checkpoint.readers import Reader, read_registered
from edgeq.formats.checkpoint.safetensors import METADATA, is_safetensors, read_safetensors
from edgeq.formats.checkpoint.tensor import MAX_NAME_CHARACTERS, MAX_TENSORS, Checkpoint, damaged, over_limit

__all__ = ["Reader", "open_checkpoint"]

HEAD_BYTES = 4096

_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, OverflowError, RuntimeError, EOFError, OSError,
    struct.error, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def _read(path: Path, may_be_index: bool = False) -> Checkpoint:
    if not require_file(path):
        raise damaged(path, "is empty")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if is_safetensors(head) and not any(head[5:8]):
        return unpacked(read_safetensors(path))
    if registered := read_registered(path, head):
        return registered
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            name = pytorch.pickle_in(archive)
            return pytorch.read_zipped(path, archive, name) if name else read_npz(path)
    if is_npy(head):
        return read_npz(path)
    if pytorch.is_pickle(head):
        return pytorch.read_legacy(path)
    if may_be_index and shards.is_index(head):
        return shards.read_shards(path, _read)
    if is_safetensors(head):
        raise damaged(path, "its header is longer than the file")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the model. Run 'git lfs pull'.")
    raise InputError(
        f"{path}: is not a model that edgeq reads. "
        "Pass TFLite, ONNX, SavedModel, Keras, safetensors, PyTorch or .npz."
    )


def open_checkpoint(path: Path) -> Checkpoint:
    """Tensors come sorted by name, so that the same weights give the same result from any format."""
    path = shards.checkpoint_in(path) if path.is_dir() else path
    try:
        checkpoint = _read(path, may_be_index=True)
        for text in (*checkpoint.tensors, *checkpoint.metadata, *checkpoint.metadata.values()):
            text.encode()  # half of a surrogate pair could not be written again
    except InputError:
        raise
    except _DAMAGE:
        raise damaged(path) from None
    if not checkpoint.tensors:
        raise InputError(f"{path}: holds no tensors. Save the model's weights in it.")
    if len(checkpoint.tensors) > MAX_TENSORS:
        raise over_limit(path, MAX_TENSORS, "tensors")
    if max(map(len, checkpoint.tensors)) > MAX_NAME_CHARACTERS:
        raise over_limit(path, MAX_NAME_CHARACTERS, "characters in a name")
    if METADATA in checkpoint.tensors:
        raise InputError(f"{path}: safetensors reserves the name '{METADATA}'. Rename that tensor.")
    return replace(checkpoint, tensors=dict(sorted(checkpoint.tensors.items())))
