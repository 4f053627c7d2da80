"""Calibrate on more than the samples show, as far as they are narrow."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.quantizer.scenes.alterations import Alterations, shortfall

FULL_WIDENING = 0.5  # the share of calibration that is altered or drawn, for the narrowest samples
LEAST_WIDENING = 0.1  # less would change the result by chance alone
LOOKED_AT = 64  # the first samples, which do most of the calibrating
SCENE_COUNTS = 24, 4  # among those: enough, and far too few
FEWEST_SAMPLES = 64  # a widened set is filled up to this
HELD_BYTES = 64_000_000  # several passes read each copy, and making one can take longer than the model
KEPT_SHARE = 1 / 3


def widening_for(samples: Samples, alterations: Alterations) -> float:
    few_scenes = shortfall(samples.first(LOOKED_AT).effective_scenes, *SCENE_COUNTS)
    share = round(FULL_WIDENING * max(few_scenes, alterations.narrowness(samples)), 2)
    return share if share >= LEAST_WIDENING else 0.0


def trust_at(widening: float) -> float:
    """From 0 to 1. Altered and drawn inputs reach as far as real ones, but are no likeness of them."""
    return max(1 - widening / FULL_WIDENING, 0.0)


def _mixed(samples: Samples, others: Samples, share: float) -> Samples:
    """Without labels. The others make up `share` of any first few, until one of the two runs out."""
    places = np.r_[np.arange(len(samples)) / (1 - share), (np.arange(len(others)) + 0.5) / share]
    return replace(samples.followed_by(others), indices=np.argsort(places, kind="stable"))


def with_kept(samples: Samples, kept: Samples) -> Samples:
    return _mixed(samples, kept, KEPT_SHARE)


def widened(samples: Samples, alterations: Alterations, share: float) -> Samples:
    count = max(math.ceil(len(samples) * share / (1 - share)), FEWEST_SAMPLES - len(samples))
    held: dict[int, Inputs] = {}

    def load(index: int) -> Inputs:
        inputs = held.get(index) or alterations.widen(samples.inputs(index % len(samples)), index)
        if (len(held) + 1) * sum(each.nbytes for each in inputs) <= HELD_BYTES:
            held[index] = inputs
        return inputs

    return _mixed(samples, Samples(load, np.arange(count)), share)
