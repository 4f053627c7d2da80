"""Weights saved with numpy.savez."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.arrays import StoredArray, open_arrays
from edgeq.formats.checkpoint.tensor import Checkpoint, StoredTensor, checked_shape, holder, numeric_type


def _tensor(path: Path, name: str, array: StoredArray) -> StoredTensor:
    type = numeric_type(array.dtype, name, path)

    def read(start: int, stop: int) -> NDArray[Any]:
        if array.column_major:
            values = np.memmap(array.file, array.dtype, "r", array.offset, array.shape, "F").flat[start:stop]
        else:
            offset = array.offset + start * array.dtype.itemsize
            values = replace(array, offset=offset, shape=(stop - start,)).whole()
        return np.asarray(values, holder(type))

    return StoredTensor(type, checked_shape(array.shape), read)


def read_npz(path: Path) -> Checkpoint:
    return Checkpoint("npz", {n: _tensor(path, n, array) for n, array in open_arrays(path).items()}, (path,))
