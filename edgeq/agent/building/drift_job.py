"""The child's side of a drift check. The daemon never imports this, as it needs NumPy."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.agent.building.drift import DriftJob
from edgeq.files import replacing
from edgeq.formats.port import Port
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import checked_samples
from edgeq.runtime.job import Emit
from edgeq.runtime.shift import describe_shift, summarise

LEAST_INPUTS = 16
COMPARED_SAMPLES = 256


def gather(job: DriftJob, emit: Emit) -> str | None:
    order = job.request
    model = open_model(Path(order.model))
    ports = model.inputs
    kept = list(_readable(job.files, ports))
    if len(kept) < LEAST_INPUTS:
        return None
    change: str | None = "the model came with no samples"
    if order.data:
        calibration = checked_samples(order.data, model, order).first(COMPARED_SAMPLES)
        change = next(filter(None, map(describe_shift, summarise(calibration), summarise(kept))), None)
    if change:
        names = ["x"] if len(ports) == 1 else [port.name for port in ports]
        arrays: dict[str, Any] = dict(zip(names, map(np.stack, zip(*kept, strict=True)), strict=True))
        with replacing(job.output, 0o600) as file:
            np.savez(file, **arrays)
    return change


def _readable(files: Sequence[Path], ports: Sequence[Port]) -> Iterator[list[NDArray[Any]]]:
    """Skips a file that is damaged, or that was kept for an earlier model with other inputs."""
    for file in files:
        with suppress(OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error):
            with np.load(file) as stored:
                arrays = [stored[f"arr_{position}"] for position in range(len(ports))]
            if [(each.shape, each.dtype) for each in arrays] == [(port.shape, port.dtype) for port in ports]:
                yield arrays
