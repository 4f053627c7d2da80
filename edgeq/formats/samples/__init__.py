"""Samples for a model's inputs, from files or made up, streamed one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeq.formats.port import Port
from edgeq.formats.samples.from_arrays import samples_from_file
from edgeq.formats.samples.made_up import made_up_samples
from edgeq.formats.samples.stream import Hints, Samples

__all__ = ["Hints", "Samples", "made_up_samples", "open_samples"]

RANGE_CHECK_SAMPLES = 8


def open_samples(path: Path | str, ports: Sequence[Port], hints: Hints | None = None) -> Samples:
    path, hints = Path(path), hints or Hints()
    if path.is_dir():
        from edgeq.formats.samples.from_folder import samples_from_folder

        samples = samples_from_folder(path, ports, hints)
    else:
        samples = samples_from_file(path, ports)
    return replace(samples, notes=(*samples.notes, *_range_warnings(samples, path, ports[0], hints)))


def _range_warnings(samples: Samples, path: Path, port: Port, hints: Hints) -> list[str]:
    if not hints.normalisation or port.dtype.kind != "f":
        return []
    seen = np.concatenate([x[0].ravel() for x in samples.first(RANGE_CHECK_SAMPLES)])
    low, high = hints.pixel_range()
    slack = (high - low) / 4
    if low - slack <= seen.min() and seen.max() <= high + slack and np.ptp(seen) > (high - low) / 50:
        return []
    return [
        f"Warning: {path.name} runs from {seen.min():.3g} to {seen.max():.3g}, but {hints.normalised_by} "
        f"says {low:.3g} to {high:.3g}. Prepare the samples as the application prepares its inputs."
    ]
