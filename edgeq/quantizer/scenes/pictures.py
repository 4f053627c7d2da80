"""Pictures in other light and with other content. Each is channels × rows × columns, from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.random import RandomState

from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import quantiles
from edgeq.quantizer.scenes.alterations import Alter, Alterations, noise_like, shortfall
from edgeq.quantizer.scenes.pixel_scale import PixelScale

LOOKED_AT = 24
# What the most varied quarter of everyday photos reach, and what counts as far too little of it.
CONTRASTS = 0.6, 0.3  # from the darkest part to the brightest
COLOURS = 0.03, 0.005  # the mean distance of a channel from grey, as a share of the contrast
MOST_GAIN = 6.0  # beyond this a dark picture is only its sensor's noise
DIM, OVEREXPOSED = 0.3, 1.5
SENSOR_NOISE = 0.006
LAMP = np.array([1.15, 0.85, 0.5], np.float32)[:, None, None]
LEAVES = 250


def _gain(picture: Floats) -> float:
    """What a camera would need to bring the brightest parts to white."""
    return 1 / max(quantiles(picture[:, ::8, ::8], 0.99)[0], 1 / MOST_GAIN)


def _dim(picture: Floats, seed: int) -> Floats:
    return picture * min(DIM * _gain(picture), 1) + SENSOR_NOISE * noise_like(picture, seed)


def _bright(picture: Floats, seed: int) -> Floats:
    return picture * (OVEREXPOSED * _gain(picture))


def _infrared(picture: Floats, seed: int) -> Floats:
    grey = picture.mean(0, keepdims=True) * _gain(picture)
    return np.repeat(grey + SENSOR_NOISE * noise_like(grey, seed), len(picture), 0)


def _lamplight(picture: Floats, seed: int) -> Floats:
    return picture * (LAMP * _gain(picture))


def _recomposed(picture: Floats, random: RandomState) -> Floats:
    """A part of it, mirrored or turned."""
    height, width = picture.shape[1:]
    part = np.rot90(picture, random.randint(4), (1, 2))[:, :, :: random.choice([-1, 1])]
    share = random.uniform(0.4, 1)
    for axis, size in ((1, height), (2, width)):
        places = random.uniform(0, 1 - share) + share * np.arange(size) / size
        part = part.take((places * part.shape[axis]).astype(int), axis)
    return part


def _recoloured(picture: Floats, random: RandomState) -> Floats:
    """Stretched to the full range, with other colours and another contrast."""
    low, high = quantiles(picture[:, ::4, ::4], 0.01, 0.99)
    stretched = (picture[random.permutation(len(picture))] - low) / max(high - low, 0.5 / MOST_GAIN)
    grey = stretched.mean(0)
    coloured = grey + random.uniform(0, 1.2) * (stretched - grey)
    gammas = np.exp(random.normal(0, 0.3) + random.normal(0, 0.07, (len(picture), 1, 1)))
    curved = coloured.clip(0, 1) ** gammas.astype(np.float32)
    return np.asarray(1 - curved if random.uniform() < 0.25 else curved)


def _dead_leaves(shape: tuple[int, ...], random: RandomState) -> Floats:
    """Overlapping shapes whose sizes follow a power law, which have a photograph's edges at every scale.

    The model is Lee, Mumford and Huang's (2001).
    """
    channels, height, width = shape
    picture = np.full(shape, random.uniform(), np.float32)
    saturation = random.uniform(0, 0.15)
    for radius in np.geomspace(0.5, random.uniform(0.005, 0.04), LEAVES) * max(height, width):
        middle_row, middle_column = random.uniform(0, height), random.uniform(0, width)
        top, left = max(int(middle_row - radius), 0), max(int(middle_column - radius), 0)
        patch = picture[:, top : int(middle_row + radius) + 1, left : int(middle_column + radius) + 1]
        down = (np.arange(top, top + patch.shape[1], dtype=np.float32)[:, None] - middle_row) / radius
        across = (np.arange(left, left + patch.shape[2], dtype=np.float32) - middle_column) / radius
        turn, thinness = random.uniform(0, np.pi), random.uniform(1, 3) ** 2
        sine, cosine = float(np.sin(turn)), float(np.cos(turn))
        along, aside = down * sine + across * cosine, (down * cosine - across * sine) * thinness
        colour = random.uniform() + random.normal(0, saturation, (channels, 1, 1))
        shaded = colour.astype(np.float32) + random.uniform(0, 0.2) * along
        np.copyto(patch, shaded, where=along**2 + aside**2 <= 1)
    return picture + random.uniform(0, 0.03) * noise_like(picture, random.randint(1000))


def _unlike(picture: Floats, seed: int) -> Floats:
    """Every second one is drawn, and every fifth is murky."""
    random = RandomState(seed)
    other = (
        _dead_leaves(picture.shape, random) if seed % 2 else _recoloured(_recomposed(picture, random), random)
    )
    return other if seed % 5 < 4 else other.clip(0, 1) * random.uniform(0.1, 0.5) + random.uniform(0, 0.1)


class Pictures(Alterations):
    def __init__(self, scale: PixelScale, samples: Samples) -> None:
        self.scale = scale
        self._colours = len(scale.thumbnail(samples.inputs(0)[0])[:3])
        self._is_grey = self._contrast_and_colour(samples)[1] < COLOURS[1]

    @property
    def conditions(self) -> Mapping[str, Alter]:
        lights: dict[str, Callable[[Floats, int], Floats]] = {"dim light": _dim, "bright light": _bright}
        if self._colours == 3:
            lights |= {"coloured light": _lamplight} if self._is_grey else {"infrared": _infrared}
        return {name: partial(self._altered, light) for name, light in lights.items()}

    def widen(self, inputs: Inputs, seed: int) -> Inputs:
        return self._altered(_unlike, inputs, seed)

    def narrowness(self, samples: Samples) -> float:
        contrast, colour = self._contrast_and_colour(samples)
        return max(shortfall(contrast, *CONTRASTS), shortfall(colour, *COLOURS) if self._colours == 3 else 0)

    def _altered(self, change: Callable[[Floats, int], Floats], inputs: Inputs, seed: int) -> Inputs:
        picture = self.scale.picture(inputs[0])
        picture[:3] = change(picture[:3].clip(0, 1), seed)  # a fourth channel is no light
        return [self.scale.values(picture, inputs[0]), *inputs[1:]]

    def _contrast_and_colour(self, samples: Samples) -> tuple[float, float]:
        smalls = np.array([self.scale.thumbnail(inputs[0])[:3] for inputs in samples.first(LOOKED_AT)])
        contrasts = np.array([np.ptp(quantiles(small, 0.01, 0.99)) for small in smalls])
        colours = np.abs(smalls - smalls.mean(1, keepdims=True)).mean((1, 2, 3))
        (contrast,), (colour,) = quantiles(contrasts, 0.75), quantiles(colours, 0.75)
        return contrast, colour / max(contrast, 1e-6)
