"""Samples for a model's inputs, from files or made up, streamed one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import channel_axis
from edgeq.formats.samples.from_arrays import samples_from_file
from edgeq.formats.samples.made_up import made_up_samples
from edgeq.formats.samples.stream import Hints, Samples
from edgeq.notes import Note, warning

__all__ = ["Hints", "Samples", "made_up_samples", "open_samples"]

RANGE_CHECK_SAMPLES = 8
BRIGHT_PIXEL = 32
RAW_PIXELS = (
    "{file} holds raw 0..255 pixels, and arrays are not normalised. "
    "Unless the model takes them so, scale them as the application does."
)
OUT_OF_RANGE = (
    "{file} runs from {seen}, but {origin} says {stated}. "
    "Prepare the samples as the application prepares its inputs."
)


def open_samples(path: Path | str, ports: Sequence[Port], hints: Hints | None = None) -> Samples:
    path, hints = Path(path), hints or Hints()
    if path.is_dir():
        from edgeq.formats.samples.from_folder import samples_from_folder

        samples = samples_from_folder(path, ports, hints)
    else:
        samples = samples_from_file(path, ports)
    return replace(samples, notes=(*samples.notes, *_range_warnings(samples, path, ports[0], hints)))


def _range_warnings(samples: Samples, path: Path, port: Port, hints: Hints) -> list[Note]:
    if port.dtype.kind != "f" or not (hints.normalisation or channel_axis(port)):
        return []
    seen = np.concatenate([x[0].ravel() for x in samples.first(RANGE_CHECK_SAMPLES)])
    if not hints.normalisation:
        raw = seen.min() >= 0 and BRIGHT_PIXEL < seen.max() <= 255 and (seen == np.rint(seen)).all()
        return [warning("raw_pixels", RAW_PIXELS, file=path.name)] if raw else []
    low, high = hints.pixel_range()
    slack = (high - low) / 4
    if low - slack <= seen.min() and seen.max() <= high + slack and np.ptp(seen) > (high - low) / 50:
        return []
    ranges = {"seen": f"{seen.min():.3g} to {seen.max():.3g}", "stated": f"{low:.3g} to {high:.3g}"}
    return [warning("input_range", OUT_OF_RANGE, file=path.name, origin=hints.normalised_by, **ranges)]
