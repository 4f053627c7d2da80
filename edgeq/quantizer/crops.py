"""Calibrate on parts of large pictures, where the model takes any size. It is still verified on whole ones.

A convolution sees the same values in a part. On whole pictures the activations of a few samples would take
gigabytes, and a build would take as many times longer as they are larger.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.formats.samples.fitting import channel_axis, size_of
from edgeq.formats.samples.stream import Inputs
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.picture_size import runs_on

LARGE_PIXELS = 640 * 640
LEAST_SIDE = 256
STRIDE = 64  # a side loses a multiple of this, so the model's strides still divide it
ENOUGH_CROPS, MOST_CROPS_EACH = 48, 4


def in_parts(samples: Samples, model: RunnableModel) -> Samples:
    port = model.inputs[0]
    if len(model.inputs) > 1 or (colours := channel_axis(port)) is None or samples.made_up:
        return samples
    sides = (-3, -2) if colours == -1 else (-2, -1)
    width, height = size_of(port, samples.inputs(0)[0].shape)
    are_free = all(len(port.shape) + axis in port.free_axes for axis in sides)
    if not are_free or width * height <= LARGE_PIXELS or model.has_state(samples):
        return samples

    def load(index: int) -> Inputs:
        picture, lots = samples.inputs(index % len(samples))[0], np.random.RandomState(index)
        part = [slice(None)] * picture.ndim
        for axis in sides:
            spare = max(picture.shape[axis] - LEAST_SIDE, 0) // STRIDE * STRIDE
            start = lots.randint(spare + 1)
            part[axis] = slice(start, start + picture.shape[axis] - spare)
        return [np.ascontiguousarray(picture[tuple(part)])]

    each = min(max(ENOUGH_CROPS // len(samples), 1), MOST_CROPS_EACH)
    weights = None if samples.all_weights is None else np.tile(samples.weights, each)
    crops = Samples(load, np.arange(each * len(samples)), all_weights=weights, notes=samples.notes)
    crops = replace(crops, all_scenes=np.tile(samples.scenes, each))
    return crops if runs_on(model, crops) else samples
