"""Readers for formats of a user's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgeq.errors import EdgeqError, InputError
from edgeq.formats.checkpoint.tensor import Checkpoint, array_tensor

ENTRY_POINTS = "edgeq.readers"


@dataclass(frozen=True)
class Reader:
    """Registered by an installed package, as an entry point of the group "edgeq.readers"."""

    recognises: Callable[[bytes], bool]  # from the file's first 4,096 bytes
    read: Callable[[Path], Mapping[str, ArrayLike]]  # memory-mapped arrays are read in pieces


@cache
def _installed() -> list[EntryPoint]:
    return sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name)


def read_registered(path: Path, head: bytes) -> Checkpoint | None:
    for entry in _installed():
        try:
            reader: Reader = entry.load()
            recognised = reader.recognises(head)
        except Exception as error:
            raise EdgeqError(
                f"The reader '{entry.name}' is broken ({error!r}). Mend or uninstall it."
            ) from None
        if recognised:
            try:
                arrays = {str(name): np.asarray(values) for name, values in reader.read(path).items()}
            except Exception as error:
                raise InputError(
                    f"{path}: the reader '{entry.name}' failed ({error}). Check the file."
                ) from None
            return Checkpoint(entry.name, {n: array_tensor(a, n, path) for n, a in arrays.items()}, (path,))
    return None
