"""Run a model over samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.formats.samples import Samples
from edgeq.runtime.sessions import open_session

Outputs = Sequence[NDArray[Any]]

REPEATED_DB = 60.0  # threads may add in another order, which stays far above this


def converted(values: NDArray[Any], given: Port, wanted: Port) -> NDArray[Any]:
    """An input for one model, as another with a different port type takes it."""
    if (given.dtype, given.scale, given.zero_point) == (wanted.dtype, wanted.scale, wanted.zero_point):
        return values
    return Port(wanted.name, values.shape, wanted.dtype, wanted.scale, wanted.zero_point).encode(
        given.decode(values)
    )


def real_outputs(
    model: bytes | Path, ports: tuple[Port, ...], samples: Samples, threads: int = 1
) -> Iterator[Outputs]:
    """The answer to each sample in turn. `ports` are those that the samples were made for."""
    session = open_session(model, threads, [values.shape for values in samples.inputs(0)])
    state: dict[int, NDArray[Any]] = {}
    for inputs in samples:
        given = [converted(*port) for port in zip(inputs, ports, session.inputs, strict=True)]
        outputs = session.run([state.get(n, values) for n, values in enumerate(given)])
        for n, at in samples.carried.items():  # its own, so that errors add up as they would in use
            state[n] = converted(outputs[at], session.outputs[at], session.inputs[n])
        yield [port.decode(values) for port, values in zip(session.outputs, outputs, strict=True)]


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


def are_different(one: Outputs, other: Outputs) -> bool:
    """Whether two answers of one model to one input differ by more than rounding."""
    if all(map(np.array_equal, one, other)):
        return False
    first, second = ([np.nan_to_num(x, posinf=0, neginf=0) for x in answer] for answer in (one, other))
    return agreement_db(first, second) < REPEATED_DB
