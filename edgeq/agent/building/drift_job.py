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

from edgeq.agent.events import Report
from edgeq.files import replacing
from edgeq.formats.port import Port
from edgeq.quantizer.inputs import checked_samples, open_model
from edgeq.quantizer.request import Request
from edgeq.runtime.shift import describe_shift, summarise

LEAST_INPUTS = 16
COMPARED_SAMPLES = 256


def gather(emit: Report, request: dict[str, Any], files: list[str], output: str) -> str | None:
    """How the kept inputs differ from the calibration, if they do. They are then written as one .npz."""
    order = Request(**request)
    model = open_model(Path(order.model))
    ports = model.input_ports()
    kept = list(_readable(files, ports))
    if len(kept) < LEAST_INPUTS:
        return None
    change: str | None = "the model came with no samples"
    if order.data:
        calibration = checked_samples(order.data, model, order).first(COMPARED_SAMPLES)
        change = next(filter(None, map(describe_shift, summarise(calibration), summarise(kept))), None)
    if change:
        names = ["x"] if len(ports) == 1 else [port.name for port in ports]
        arrays: dict[str, Any] = dict(zip(names, map(np.stack, zip(*kept, strict=True)), strict=True))
        with replacing(Path(output), 0o600) as file:
            np.savez(file, **arrays)
    return change


def _readable(files: list[str], ports: Sequence[Port]) -> Iterator[list[NDArray[Any]]]:
    """Skips a file that is damaged, or that was kept for an earlier model with other inputs."""
    for file in files:
        with suppress(OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error):
            with np.load(file) as stored:
                arrays = [stored[f"arr_{position}"] for position in range(len(ports))]
            if [(each.shape, each.dtype) for each in arrays] == [(port.shape, port.dtype) for port in ports]:
                yield arrays
