"""Run a model over samples."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.runtime.interpreter import Session


def converted(values: NDArray[Any], given: Port, wanted: Port) -> NDArray[Any]:
    """An input for one model, as another with a different port type takes it."""
    if (given.dtype, given.scale, given.zero_point) == (wanted.dtype, wanted.scale, wanted.zero_point):
        return values
    return Port(wanted.name, values.shape, wanted.dtype, wanted.scale, wanted.zero_point).encode(
        given.decode(values)
    )


def real_outputs(
    model: bytes | Path, ports: tuple[Port, ...], samples: Iterable[list[NDArray[Any]]], threads: int = 1
) -> list[NDArray[Any]]:
    """Each output as samples × its shape. `ports` are those that the samples were made for."""
    session = Session(model, threads)
    rows = [
        session.run([converted(*port) for port in zip(inputs, ports, session.inputs, strict=True)])
        for inputs in samples
    ]
    return [port.decode(_stacked([row[n] for row in rows])) for n, port in enumerate(session.outputs)]


def _stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    # An output whose size follows the input is padded with zeros.
    longest = max(array.size for array in arrays)
    return np.stack([np.pad(array.ravel(), (0, longest - array.size)) for array in arrays])
