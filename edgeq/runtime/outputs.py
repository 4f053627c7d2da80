"""Run a model over samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.runtime.sessions import open_session

Outputs = Sequence[NDArray[Any]]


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
    session = open_session(model, threads)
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


def comparable(reference: Outputs, outputs: Outputs) -> bool:
    return len(reference) == len(outputs) and all(
        a.shape == b.shape and np.isfinite(b).all() for a, b in zip(reference, outputs, strict=True)
    )


def agreement_db(reference: Outputs, outputs: Outputs) -> float:
    """Signal to noise on the worst output, at most 200 dB."""
    if not comparable(reference, outputs):
        return -200.0
    worst = 1e-20
    for wanted, got in zip(reference, outputs, strict=True):
        signal = wanted.astype(np.float64)
        worst = max(worst, float(np.sum((signal - got) ** 2) / (np.sum(signal**2) or 1e-12)))
    return -10 * math.log10(worst)
