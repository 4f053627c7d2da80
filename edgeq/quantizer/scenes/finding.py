"""Find the scenes among samples, and keep each on one side of a split."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import NOT_LOOKED_AT, Inputs
from edgeq.kernels import likeness
from edgeq.kernels.linear import Floats
from edgeq.quantizer.scenes.pixel_scale import PixelScale
from edgeq.runtime.appearance import is_measurement

MOST_COMPARED = 128
FEWEST_VALUES = 64  # with fewer, unrelated samples are often alike by chance
# Whole scenes are set aside as long as they make up between these multiples of the wanted count.
LEAST_ASIDE, MOST_ASIDE = 0.2, 1.5
ENOUGH_ASIDE = 8  # samples, however many were wanted


class SceneFinder:
    """Is shown every sample as it is read, and keeps a sketch of at most `limit`, drawn by lot."""

    def __init__(self, samples: Samples, scale: PixelScale | None, limit: int) -> None:
        self._scale, self._known = scale, samples.all_scenes
        self._size = int(samples.indices.max()) + 1
        self._wanted = set(samples.shuffled().first(limit).indices.tolist())
        self._sketches: dict[int, list[Floats]] = {}  # one for each input that is compared
        skipped = {*samples.carried, *samples.made_up_inputs}
        signals = (
            n for n, x in enumerate(samples.inputs(0)) if is_measurement(x) and x.size >= FEWEST_VALUES
        )
        self._positions = [n for n in signals if n not in skipped]

    def add(self, index: int, inputs: Inputs) -> None:
        if index not in self._wanted or self._known is not None:
            return
        if self._scale:
            self._sketches[index] = [self._scale.thumbnail(inputs[0])]
        elif self._positions:
            self._sketches[index] = [likeness.excerpt(inputs[n]) for n in self._positions]

    def scenes(self) -> NDArray[np.intp]:
        """By a sample's index. Two samples are of one scene only if each of their signals is."""
        if self._known is not None:
            return self._known
        if not self._sketches:
            return np.arange(self._size)
        find = likeness.scenes_of_pictures if self._scale else likeness.scenes_of_values
        with np.errstate(all="ignore"):
            by_input = [find(column).tolist() for column in zip(*self._sketches.values(), strict=True)]
        scenes = np.full(self._size, NOT_LOOKED_AT)
        firsts: dict[tuple[int, ...], int] = {}
        for index, *own in zip(self._sketches, *by_input, strict=True):
            scenes[index] = firsts.setdefault(tuple(own), index)
        return scenes


def shared_scenes(calibration: Samples, verification: Samples, scale: PixelScale | None) -> int:
    """How many scenes of `verification` also calibrate. Of sets given apart, the first are compared."""
    if verification.set_aside:
        return len(set(calibration.scenes) & set(verification.scenes) - {NOT_LOOKED_AT})
    ours, theirs = (taking_turns(each).first(MOST_COMPARED) for each in (verification, calibration))
    joined = replace(ours.followed_by(theirs), all_scenes=None)
    finder = SceneFinder(joined, scale, len(joined))
    for index, inputs in enumerate(joined):
        finder.add(index, inputs)
    scenes = finder.scenes()
    return len(set(ours.scenes[np.isin(scenes[: len(ours)], scenes[len(ours) :])]))


def taking_turns(samples: Samples) -> Samples:
    """One of each scene, then a second of each, and so on: much of the work uses only the first samples."""
    seen: Counter[int] = Counter()
    turns = []
    for scene in samples.scenes.tolist():
        turns.append(len(samples) if scene == NOT_LOOKED_AT else seen[scene])
        seen[scene] += 1
    return replace(samples, indices=samples.indices[np.argsort(turns, kind="stable")])


def split_in_time(samples: Samples, wanted: int) -> tuple[Samples, Samples]:
    """The later samples and the first `wanted`, unless a scene would be on both sides."""
    later, first = samples.after(wanted), samples.first(wanted)
    is_recurring = np.isin(first.scenes, later.scenes) & (first.scenes != NOT_LOOKED_AT)
    return split_by_scene(samples, wanted) if is_recurring.any() else (later, first)


def split_by_scene(samples: Samples, wanted: int) -> tuple[Samples, Samples]:
    """The rest, and about `wanted` samples of other scenes. Those not looked at are in neither."""
    samples = samples.where(samples.scenes != NOT_LOOKED_AT)
    wanted = min(wanted, len(samples) - 1)
    sizes = Counter(samples.scenes.tolist())
    # Beside one long video, as many samples would be most of the other scenes.
    most_scenes = math.ceil(len(sizes) * wanted / len(samples))
    enough = min(LEAST_ASIDE * wanted, ENOUGH_ASIDE)
    largest = max(sizes, key=sizes.__getitem__)
    chosen: list[int] = []
    count = 0
    for scene, size in sizes.items():
        is_needed = count < enough or (count < wanted and len(chosen) < most_scenes)
        if is_needed and count + size <= MOST_ASIDE * wanted and count + size < len(samples):
            chosen.append(scene)
            count += size
    if count < enough and (others := [scene for scene in sizes if scene not in (largest, *chosen)]):
        chosen.append(min(others, key=sizes.__getitem__))
        count += sizes[chosen[-1]]
    is_aside = np.isin(samples.scenes, chosen)
    if count < enough:
        # Nearly all show one scene. Its first frames in the files are the least like its later ones.
        frames = np.sort(samples.indices[samples.scenes == largest])
        is_aside |= np.isin(samples.indices, frames[: wanted - count])
    return samples.where(~is_aside), samples.where(is_aside)
