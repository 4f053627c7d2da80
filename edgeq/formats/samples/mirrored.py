"""More inputs from the same pictures."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import channel_axis
from edgeq.formats.samples.stream import Inputs, Samples


def with_mirror_images(samples: Samples, ports: Sequence[Port]) -> Samples:
    """The samples and then their mirror images, with no labels. Only a colour picture is mirrored.

    One channel may well be a spectrogram, whose mirror image is nothing that the model will meet.
    """
    axis = channel_axis(ports[0])
    if len(ports) > 1 or axis is None or ports[0].shape[axis] != 3 or samples.in_sequence:
        return samples
    width_axis, count = -2 if axis == -1 else -1, len(samples)

    def load(index: int) -> Inputs:
        (picture,) = samples.inputs(index % count)
        return [picture if index < count else np.ascontiguousarray(np.flip(picture, width_axis))]

    return Samples(load, np.arange(2 * count), all_weights=np.tile(samples.weights, 2))
