"""What the inputs looked like on which a rung was checked."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from edgeq.runtime.appearance import CONTRAST, GRAIN, Appearance, distances

SAME_SCENE, SAME_CONDITION = 0.25, 1.0  # distances
NEIGHBOURS = 3  # unlike scenes that vouch for a condition. One scene vouches only for itself
MOST_KNOWN = 384
# A picture shows nothing under this share of the usual contrast, or under the second if it is all noise.
BLANK_CONTRAST, NOISE_CONTRAST, NOISE_GRAIN = 0.04, 0.5, 0.8


class Familiar:
    def __init__(self, samples: Iterable[Appearance] = ()) -> None:
        self._known = np.empty((0, 0, 0))
        self._from_samples = 0
        for appearance in samples:
            self.add(appearance)
        self._from_samples = len(self._known)
        self._usual = self._known.mean(0) if len(self._known) else None

    def add(self, appearance: Appearance) -> None:
        if not len(self._known):
            self._known = appearance[None]
        elif not self.has_scene(appearance):
            if len(self._known) >= MOST_KNOWN:  # the oldest that was learnt goes, and the samples stay
                self._known = np.delete(self._known, self._from_samples, 0)
            self._known = np.concatenate([self._known, appearance[None]])

    def covers(self, appearance: Appearance) -> bool:
        if not len(self._known):
            return False
        apart = distances(appearance, self._known)
        return bool(np.count_nonzero(apart <= SAME_CONDITION) >= NEIGHBOURS or apart.min() <= SAME_SCENE)

    def has_scene(self, appearance: Appearance) -> bool:
        return bool(len(self._known) and distances(appearance, self._known).min() <= SAME_SCENE)

    def is_blank(self, appearance: Appearance) -> bool:
        """Whether these pictures show nothing, as under a covered lens, so that no answer is right."""
        if self._usual is None:
            return False
        is_noise = (appearance[:, GRAIN] > NOISE_GRAIN) & (self._usual[:, GRAIN] <= NOISE_GRAIN)
        least = np.where(is_noise, NOISE_CONTRAST, BLANK_CONTRAST) * self._usual[:, CONTRAST]
        return bool(np.all(appearance[:, CONTRAST] <= least))
