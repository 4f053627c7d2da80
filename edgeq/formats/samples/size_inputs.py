"""Further inputs by which a detector scales its boxes, such as D-FINE's `orig_target_sizes`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import channel_axis, size_of
from edgeq.formats.samples.stream import Inputs, Samples
from edgeq.notes import note

WORDS = ("size", "shape", "scale")
FILLED_IN = "{names}: set from the size of the picture as the model gets it, so boxes are in its pixels."


def takes_picture_size(ports: Sequence[Port]) -> bool:
    """Whether a picture is followed only by such inputs."""

    def is_size(port: Port) -> bool:
        is_named = any(word in port.name.lower() for word in WORDS)
        return math.prod(port.shape) == 2 and (is_named or port.dtype in (np.int32, np.int64))

    return len(ports) > 1 and channel_axis(ports[0]) is not None and all(map(is_size, ports[1:]))


def _values(port: Port, width: int, height: int) -> tuple[int, int]:
    """PaddleDetection takes a `scale_factor`, and an `im_shape` that starts with the height."""
    name = port.name.lower()
    return (1, 1) if "scale" in name else (height, width) if "shape" in name else (width, height)


def size_values(picture: NDArray[Any], ports: Sequence[Port]) -> Inputs:
    """For the inputs after the first, which takes this picture."""
    size = size_of(ports[0], picture.shape)
    return [port.encode(np.array(_values(port, *size))) for port in ports[1:]]


def with_picture_size(pictures: Samples, ports: Sequence[Port]) -> Samples:
    def load(index: int) -> Inputs:
        picture = pictures.load(index)[0]
        return [picture, *size_values(picture, ports)]

    filled_in = note("size_inputs", FILLED_IN, names=", ".join(f"'{port.name}'" for port in ports[1:]))
    return replace(pictures, load=load, notes=(*pictures.notes, filled_in))
