"""Samples from one .npz or .npy file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.arrays import StoredArray, open_arrays
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import arranged, fitted, shape_error
from edgeq.formats.samples.kept_runs import RUNS, samples_from_runs
from edgeq.formats.samples.stored_annotations import tags_of, take_annotations
from edgeq.formats.samples.stored_pictures import LAYOUT, take_pictures
from edgeq.formats.samples.stream import MAX_SAMPLES, Inputs, Samples
from edgeq.notes import note

MAX_SAMPLE_VALUES = 200_000_000
BAD_WEIGHTS = "'weights' must be one finite number a sample, zero or more, not all zero. Fix it."


def find_key(path: Path, arrays: dict[str, StoredArray], *names: str) -> str | None:
    """The first name that the file has, exactly or else in another letter case."""
    for name in names:
        if name in arrays:
            return name
    for name in names:
        alike = [key for key in arrays if key.strip().lower() == name.lower()]
        if len(alike) > 1:
            raise InputError(f"{path}: has both '{alike[0]}' and '{alike[1]}'. Keep one.")
        if alike:
            return alike[0]
    return None


def input_keys(path: Path, arrays: dict[str, StoredArray], ports: Sequence[Port]) -> list[str]:
    if not arrays:
        raise InputError(f"{path}: holds no samples as arrays. If it is a zip of pictures, unpack it first.")
    keys = []
    for position, port in enumerate(ports):
        plain_name = port.name.removeprefix("serving_default_").removesuffix(":0")
        lone = ("x", *(arrays if len(arrays) == 1 else ())) if len(ports) == 1 else ()
        key = find_key(
            path,
            arrays,
            *sorted(port.aliases, key=lambda name: "/" not in name),
            port.name,
            plain_name,
            *lone,
            f"arr_{position}",
        )
        if key is None or key in keys:
            wanted = "x" if len(ports) == 1 else ", ".join((*p.aliases, p.name)[0] for p in ports)
            held = ", ".join(list(arrays)[:8])
            raise InputError(
                f"{path}: has no array for input '{port.name}' (it holds {held}). "
                f"Name the inputs {wanted}, and any labels y."
            )
        keys.append(key)
    return keys


def _is_one_sample(shape: tuple[int, ...], port: Port) -> bool:
    """Its rows would also fit, but only as samples with a length of 1 along a free axis."""
    return bool(port.free_axes) and len(shape) == len(port.shape) - min(port.free_axes)


def _as_rows(path: Path, array: StoredArray, port: Port, one_of_many: bool) -> StoredArray:
    if 0 in array.shape:
        raise InputError(f"{path}: holds no samples. Save at least a few dozen real inputs.")
    one_batch = (array.shape[1:],) if array.shape[:1] == (1,) else ()
    one_sample = (1, *array.shape)
    preferred = (one_sample,) if one_of_many and _is_one_sample(array.shape, port) else ()
    for shape in (*preferred, array.shape, *one_batch, one_sample):
        size = math.prod(shape[1:])
        if shape and size <= MAX_SAMPLE_VALUES and arranged(np.broadcast_to(0, shape[1:]), port) is not None:
            if shape[0] > MAX_SAMPLES:
                raise InputError(f"{path}: is over the limit of {MAX_SAMPLES:,} samples. Save fewer.")
            return array.with_shape(shape)
    raise shape_error(str(path), array.shape[1:], port)


def _require_rows(path: Path, key: str, array: StoredArray, count: int) -> StoredArray:
    if count == 1 and array.shape[:1] != (1,):
        array = array.with_shape((1, *array.shape))
    if array.shape[:2] == (1, count):
        array = array.with_shape(array.shape[1:])
    if array.shape[:1] != (count,):
        rows = array.shape[0] if array.shape else 1
        raise InputError(f"{path}: '{key}' has {rows} rows for {count} samples. Save one row for each.")
    return array


def _labels(array: StoredArray) -> NDArray[np.int64] | None:
    """Class numbers, from numbers or one-hot rows; None for any other kind of target."""
    width = math.prod(array.shape[1:])
    if array.dtype.kind not in "biuf" or not 0 < width <= MAX_SAMPLES:
        return None
    if width == 1:
        values = array.whole().reshape(-1).astype(np.float64)
        whole = (values >= 0) & (values < 2**31) & (values == np.rint(values))
        return values.astype(np.int64) if whole.all() else None
    labels = []
    for row in map(array.row, range(array.shape[0])):
        if not (row.min() >= 0 and abs(row.sum() - 1.0) < 0.01):
            return None
        labels.append(row.argmax())
    return np.array(labels, np.int64)


def _weights(path: Path, array: StoredArray) -> NDArray[np.float64]:
    if array.dtype.kind in "biuf" and math.prod(array.shape[1:]) == 1:
        weights = array.whole().reshape(-1).astype(np.float64)
        if np.isfinite(weights).all() and weights.min() >= 0:
            return weights
    raise InputError(f"{path}: {BAD_WEIGHTS}")


def weighted(samples: Samples, origin: Path) -> Samples:
    """With 1 as the largest weight, and without the samples that have none."""
    if samples.all_weights is None:
        return samples
    if not samples.all_weights.any():
        raise InputError(f"{origin}: {BAD_WEIGHTS}")
    weights = samples.all_weights / samples.all_weights.max()
    return replace(samples, all_weights=weights, indices=np.flatnonzero(weights > 1e-12))


def samples_from_file(path: Path, ports: Sequence[Port]) -> Samples:
    return weighted(read_every_row(path, ports), path)


def read_every_row(
    path: Path, ports: Sequence[Port], one_of_many: bool = False, as_tags: bool = False
) -> Samples:
    """With the weights as they were saved. `as_tags` keeps one-hot rows from being read as classes."""
    arrays = open_arrays(path)
    if RUNS in arrays:
        return samples_from_runs(path, arrays, ports)
    if LAYOUT in arrays:
        arrays["x"] = take_pictures(path, arrays)
    keys = input_keys(path, arrays, ports)
    inputs = [
        _as_rows(path, arrays.pop(key), port, one_of_many) for key, port in zip(keys, ports, strict=True)
    ]
    count = inputs[0].shape[0]
    for key, array in zip(keys[1:], inputs[1:], strict=True):
        _require_rows(path, key, array, count)
    labels, weights, notes = None, None, []
    annotations = take_annotations(path, arrays, count, one_of_many)
    if found := find_key(path, arrays, "y", f"arr_{len(ports)}"):
        targets = _require_rows(path, found, arrays.pop(found), count)
        labels = None if as_tags and tags_of(targets) else _labels(targets)
        annotations = annotations or (tags_of(targets) if labels is None else None)
        if labels is None and annotations is None:
            text = "'{key}' in {file} holds no class numbers, so quality is agreement."
            notes.append(note("labels_unused", text, key=found, file=path.name))
    if found := find_key(path, arrays, "weights"):
        weights = _weights(path, _require_rows(path, found, arrays.pop(found), count))
    if arrays:
        text = "Not used from {file}: {keys}. Labels go in 'y'."
        notes.append(note("arrays_unused", text, file=path.name, keys=", ".join(list(arrays)[:8])))

    def load(index: int) -> Inputs:
        origin = f"{path}, sample {index}"
        return [fitted(array.row(index), port, origin) for array, port in zip(inputs, ports, strict=True)]

    return Samples(load, np.arange(count), labels, weights, notes=tuple(notes), annotations=annotations)
