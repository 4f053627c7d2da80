"""Packed weights: an ordinary safetensors file whose metadata says how to decode it.

A quantized tensor NAME is stored as the flat arrays NAME:codes, NAME:scales and, where its scheme has
them, NAME:zero_points and NAME:levels. docs/formats.md gives the layout.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.files import replacing
from edgeq.formats.checkpoint.safetensors import Layout, Writer, file_bytes
from edgeq.formats.checkpoint.tensor import PIECE_VALUES, Checkpoint, StoredTensor, checked_shape, damaged
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.tensors import Choice, Quantized, dequantize, quantize

PACKED = "packed safetensors"
PACKED_VERSION = 1
DESCRIPTION = "edgeq"  # its key in the metadata
PYTORCH_LAYOUT = {"format": "pt"}  # transformers asks for this mark, and it goes without saying here

Choices = Mapping[str, Choice]


def _aligned_rows(scheme: Scheme) -> int:
    """After this many rows, codes and zero points end on a byte and tiles end too."""
    return 8 * (scheme.group_size if scheme.granularity == "block" else 1)


def _decoding(scheme: Scheme, shape: tuple[int, ...], parts: Mapping[str, StoredTensor]) -> StoredTensor:
    rows, columns = scheme.matrix_shape(shape)
    unit = _aligned_rows(scheme)

    def read(start: int, stop: int) -> NDArray[Any]:
        top = start // columns // unit * unit
        bottom = min(-(-stop // (columns * unit)) * unit, rows)
        before, after = (scheme.stored_sizes((count, columns)) for count in (top, bottom))
        stored = {}
        for part, tensor in parts.items():
            shared = part == "levels" or (part != "codes" and scheme.granularity == "tensor")
            stored[part] = tensor.read(0 if shared else before[part][1], after[part][1])
        with np.errstate(all="ignore"):  # a damaged scale shows in the values
            values = dequantize(Quantized(scheme, (bottom - top, columns), stored))
        return values.reshape(-1)[start - top * columns : stop - top * columns]

    return StoredTensor("float32", shape, read, scheme)


def unpacked(checkpoint: Checkpoint) -> Checkpoint:
    """The tensors that a packed file stands for. Any other checkpoint comes back as it is."""
    if DESCRIPTION not in checkpoint.metadata:
        return checkpoint
    path, metadata, tensors = checkpoint.files[0], dict(checkpoint.metadata), dict(checkpoint.tensors)
    description = json.loads(metadata.pop(DESCRIPTION))
    if description["version"] != PACKED_VERSION:
        raise InputError(
            f"{path}: packed format version {str(description['version'])[:20]} is not known here "
            f"(newest: {PACKED_VERSION}). Upgrade edgeq."
        )
    try:
        schemes = [Scheme(**fields) for fields in description["schemes"]]
    except InputError:
        raise damaged(path, "its description holds a scheme that does not exist") from None
    for name, entry in description["tensors"].items():
        scheme, shape, parts = schemes[entry["scheme"]], checked_shape(entry["shape"]), {}
        for part, (dtype, length) in scheme.stored_sizes(shape).items():
            parts[part] = stored = tensors.pop(f"{name}:{part}")
            if (stored.type, stored.shape) != (np.dtype(dtype).name, (length,)) or scheme.axis:
                raise damaged(path, f"'{name[:80]}' does not match its description")
        if name in tensors:
            raise damaged(path, f"holds '{name[:80]}' twice")
        tensors[name] = _decoding(scheme, shape, parts)
    return replace(checkpoint, format=PACKED, tensors=tensors, metadata=metadata)


def _contents(source: Checkpoint, choices: Choices) -> tuple[Layout, dict[str, str]]:
    layout: dict[str, tuple[str, tuple[int, ...]]] = {}
    schemes: dict[Scheme, int] = {}
    described = {}
    for name, tensor in source.tensors.items():
        choice = choices.get(name)
        if not isinstance(choice, Scheme):
            layout[name] = (choice or tensor.type, tensor.shape)
            continue
        described[name] = {"shape": tensor.shape, "scheme": schemes.setdefault(choice, len(schemes))}
        for part, (dtype, length) in choice.stored_sizes(tensor.shape).items():
            if f"{name}:{part}" in source.tensors:
                raise InputError(f"The name '{name}:{part}' is needed for packing '{name}'. Rename it.")
            layout[f"{name}:{part}"] = (np.dtype(dtype).name, (length,))
    description = {"version": PACKED_VERSION, "schemes": list(map(asdict, schemes)), "tensors": described}
    metadata = dict(source.metadata.items() - PYTORCH_LAYOUT.items())
    return layout, metadata | {DESCRIPTION: json.dumps(description, separators=(",", ":"))}


def packed_bytes(source: Checkpoint, choices: Choices) -> int:
    return file_bytes(*_contents(source, choices))


def _append(writer: Writer, name: str, tensor: StoredTensor, choice: Choice) -> None:
    if not isinstance(choice, Scheme):
        for piece in tensor.pieces():
            writer.append(name, tensor.floats(*piece).astype(choice) if choice else tensor.read(*piece))
        return
    columns = choice.matrix_shape(tensor.shape)[1]
    step = _aligned_rows(choice) * columns
    whole = choice.granularity == "tensor" or choice.method == "kmeans"
    for piece in tensor.pieces(tensor.size if whole else max(PIECE_VALUES // step, 1) * step):
        for part, values in quantize(tensor.floats(*piece).reshape(-1, columns), choice).stored.items():
            writer.append(f"{name}:{part}", values)


def _write(
    path: Path,
    source: Checkpoint,
    choices: Choices,
    contents: tuple[Layout, dict[str, str]],
    on_tensor: Callable[[int], None],
) -> None:
    with replacing(path) as file:
        writer = Writer(file, *contents)
        for done, (name, tensor) in enumerate(source.tensors.items()):
            on_tensor(done)
            _append(writer, name, tensor, choices.get(name))
        writer.finish()


def write_packed(path: Path, source: Checkpoint, choices: Choices, on_tensor: Callable[[int], None]) -> None:
    _write(path, source, choices, _contents(source, choices), on_tensor)


def write_float(path: Path, source: Checkpoint, on_tensor: Callable[[int], None]) -> None:
    """As plain safetensors, with every narrower float as float32."""
    choices = {name: "float32" for name, t in source.tensors.items() if t.type in ("float16", "bfloat16")}
    layout = {name: (choices.get(name, t.type), t.shape) for name, t in source.tensors.items()}
    _write(path, source, choices, (layout, PYTORCH_LAYOUT | dict(source.metadata)), on_tensor)
