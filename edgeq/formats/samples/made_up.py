"""Plausible inputs for when the user has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import at_image_size, channel_axis, with_sizes
from edgeq.formats.samples.size_inputs import takes_picture_size, with_picture_size
from edgeq.formats.samples.stream import Hints, Inputs, Samples

PATCHES = 150


def _picture(rng: np.random.RandomState, height: int, width: int, channels: int) -> NDArray[np.float64]:
    """Overlapping patches of every size in 0..1, which have the edges and spectrum of a photograph."""
    picture = np.full((height, width, channels), 0.5)
    for share in np.geomspace(0.8, 0.03, PATCHES):
        rows, columns = (max(int(side * share * rng.uniform(0.3, 1)), 1) for side in (height, width))
        top, left = rng.randint(height - rows + 1), rng.randint(width - columns + 1)
        patch = picture[top : top + rows, left : left + columns]
        patch += rng.uniform(0.2, 1) * (rng.uniform() + rng.normal(0, 0.1, channels) - patch)
    picture += rng.normal(0, 0.02, (height, width, 1))
    return picture.clip(0, 1)


def _values(rng: np.random.RandomState, port: Port, position: int, hints: Hints) -> NDArray[Any]:
    if port.dtype.kind == "b" or (port.dtype.kind in "iu" and port.dtype.itemsize > 1 and not port.scale):
        return rng.randint(hints.index_limits.get(position, 2), size=port.shape)
    axis = channel_axis(port)
    integer = np.iinfo(port.dtype) if port.dtype.kind in "iu" else None
    if axis is None:
        return (
            rng.uniform(integer.min, integer.max, port.shape) if integer else rng.normal(0, 0.5, port.shape)
        )
    low, high = (integer.min, integer.max) if integer else hints.pixel_range()
    sides = np.moveaxis(np.broadcast_to(0, port.shape[-3:]), axis, -1).shape
    return np.moveaxis(low + (high - low) * _picture(rng, *sides), -1, axis).reshape(port.shape)


def made_up_samples(ports: Sequence[Port], count: int, hints: Hints | None = None) -> Samples:
    hints = hints or Hints()
    ports = at_image_size(ports, hints.image_size)

    def sized(port: Port) -> Port:
        """A row of whole numbers beside a batch holds one for each of its samples, such as their lengths."""
        is_per_sample = len(port.shape) == 1 and port.dtype.kind == "i" and any(p.shape[1:] for p in ports)
        return with_sizes(port, 1) if is_per_sample else with_sizes(port)

    def load(index: int) -> Inputs:
        rng = np.random.RandomState(index)
        return [
            np.asarray(_values(rng, sized(port), position, hints), port.dtype, order="C")
            for position, port in enumerate(ports)
        ]

    samples = Samples(load, np.arange(count), made_up=True)
    return with_picture_size(samples, ports) if takes_picture_size(ports) else samples
