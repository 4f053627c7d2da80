"""One file of kept inputs: an .npz with a call's arrays, or with several calls' stacked."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from edgeq.runtime.appearance import Appearance, appearance_of

Call = list[NDArray[Any]]

UNREADABLE = (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error)
# Stored beside the inputs, so that a new process need not read them all. Without these it works them out.
APPEARANCE, PORTS = "appearance_v1", "ports_v1"
STEPS = "steps_v1"  # where there are several calls, each array's first axis counts them


def ports_of(inputs: Sequence[NDArray[Any]], any_shape: bool = False) -> str:
    return " ".join(
        f"{array.dtype.name}{[array.ndim] if any_shape else list(array.shape)}" for array in inputs
    )


def write_calls(file: BinaryIO, calls: list[Call], look: Appearance, ports: str) -> None:
    arrays = calls[0] if len(calls) == 1 else [np.stack(steps) for steps in zip(*calls, strict=True)]
    members = {f"arr_{position}": array for position, array in enumerate(arrays)}
    members |= {APPEARANCE: look, PORTS: np.array(ports)}
    if len(calls) > 1:
        members[STEPS] = np.array(len(calls))
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            # numpy.savez would make another copy of a large input.
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
                member.write(array.reshape(-1).view(np.uint8).data)


def stored_calls(stored: Mapping[str, NDArray[Any]]) -> list[Call]:
    count = sum(key.startswith("arr_") for key in stored)
    arrays = [stored[f"arr_{position}"] for position in range(count)]
    if STEPS not in stored:
        return [arrays]
    return [[np.asarray(array[step]) for array in arrays] for step in range(int(stored[STEPS]))]


def read_appearance(path: Path, ports: str, any_shape: bool) -> Appearance | None:
    """None for a file that is missing or damaged, or was kept for a model with other inputs."""
    with suppress(*UNREADABLE), np.load(path) as stored:
        if APPEARANCE in stored.files:
            return stored[APPEARANCE] if str(stored[PORTS]) == ports else None
        inputs = stored_calls(stored)[-1]
        return appearance_of(inputs) if ports_of(inputs, any_shape) == ports else None
    return None
