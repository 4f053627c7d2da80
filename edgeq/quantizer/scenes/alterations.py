"""What pictures and other real values have in common: ways to widen them, and others to check on."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.kernels.linear import Floats

NOISE_VALUES = 65_537  # a prime, so that the noise does not line up with a picture's rows

Alter = Callable[[Inputs, int], Inputs]  # a sample and a seed, from which the same copy always follows


class Alterations(ABC):
    @property
    @abstractmethod
    def conditions(self) -> Mapping[str, Alter]:
        """To verify under, by name. `widen` uses none of them, so passing one is not learned by heart."""

    @abstractmethod
    def widen(self, inputs: Inputs, seed: int) -> Inputs:
        """Something to calibrate on that is unlike the samples."""

    @abstractmethod
    def narrowness(self, samples: Samples) -> float:
        """In light or level: from 0, for as varied as the world is likely to be, to 1."""


def shortfall(value: float, enough: float, far_too_little: float) -> float:
    """From 0 to 1, on a logarithmic scale."""
    if value <= far_too_little:
        return 1.0
    return max(math.log(enough / value) / math.log(enough / far_too_little), 0.0)


@cache
def _noise() -> Floats:
    return np.random.RandomState(0).standard_normal(NOISE_VALUES).astype(np.float32)


def noise_like(values: Floats, seed: int) -> Floats:
    """With a deviation of 1. Drawing it afresh would take longer than a small model's call."""
    return np.resize(np.roll(_noise(), 7919 * seed), values.shape)
