"""Samples for a model's inputs, from files or made up, streamed one at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import at_image_size, channel_axis
from edgeq.formats.samples.from_arrays import samples_from_file
from edgeq.formats.samples.made_up import made_up_samples
from edgeq.formats.samples.size_inputs import takes_picture_size, with_picture_size
from edgeq.formats.samples.stream import Hints, Inputs, Samples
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
    ports = at_image_size(ports, hints.image_size)
    try:
        samples = _read(path, ports, hints)
    except InputError:
        if not takes_picture_size(ports):
            raise
        samples = with_picture_size(_read(path, ports[:1], hints), ports)
    notes = [] if samples.pixels else _range_warnings(samples, path, ports[0], hints)
    if any(each.kind == "raw_pixels" for each in notes):
        samples = replace(samples, pixels=partial(_as_picture, samples.load, channel_axis(ports[0]) or -1))
    return replace(samples, notes=(*samples.notes, *notes))


def _as_picture(load: Callable[[int], Inputs], axis: int, index: int) -> NDArray[Any]:
    moved = np.moveaxis(load(index)[0], axis, -1)
    return moved.reshape(moved.shape[-3:])


def _read(path: Path, ports: Sequence[Port], hints: Hints) -> Samples:
    suffix = path.suffix.lower()
    if suffix in (".npz", ".npy") and not path.is_dir():
        return samples_from_file(path, ports)
    # These take a while to import, and arrays need none of them.
    from edgeq.formats.datasets import find_dataset
    from edgeq.formats.samples import from_dataset, from_folder, from_table, from_video, sounds

    if dataset := find_dataset(path):
        return from_dataset.samples_from_dataset(path, dataset, ports, hints)
    if path.is_dir():
        return from_folder.samples_from_folder(path, ports, hints)
    if suffix in from_video.VIDEO_SUFFIXES:
        return from_video.samples_from_video(path, ports, hints)
    if suffix in from_table.TABLE_SUFFIXES:
        return from_table.samples_from_table(path, ports, hints)
    if suffix == ".wav":
        return sounds.samples_from_sounds(path, [path], ports, hints)
    return samples_from_file(path, ports)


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
