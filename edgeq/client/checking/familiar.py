"""What the inputs looked like on which a rung was checked."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeq.runtime.appearance import (
    CONTRAST,
    GRAIN,
    LEVELS,
    SAME_CONDITION,
    SAME_SCENE,
    Figures,
    distance,
    distances,
)

NEIGHBOURS = 3  # unlike scenes that vouch for a condition. One scene vouches only for itself
TYPICAL, MOST_KNOWN = 6, 384
LEVEL_SLACKS, COVERED_SHARE, FEWEST_FOR_SLACK = (1, 2, 4), 0.93, 16
# A picture shows nothing under this share of the usual contrast, or under the second if it is all noise.
BLANK_CONTRAST, NOISE_CONTRAST, NOISE_GRAIN = 0.04, 0.5, 0.8


class Familiar:
    """Typical samples come first, and then those that vouched last, so a search mostly ends early."""

    def __init__(self, samples: Sequence[Figures] = (), neighbours: int = NEIGHBOURS) -> None:
        self._neighbours = neighbours
        self._level_slack = _level_slack(samples)
        self._known: list[Figures] = []
        for figures in samples:
            self.add(figures)
        self._usual: Figures | None = np.mean(self._known, 0).tolist() if self._known else None
        if usual := self._usual:
            self._known.sort(key=lambda known: distance(known, usual))

    def add(self, figures: Figures) -> None:
        figures = _with_slack(figures, self._level_slack)
        if all(distance(figures, known) > SAME_SCENE for known in self._known):
            self._known.insert(TYPICAL, figures)
            del self._known[MOST_KNOWN:]

    def covers(self, figures: Figures) -> bool:
        figures, neighbours = _with_slack(figures, self._level_slack), 0
        for position, known in enumerate(self._known):
            apart = distance(figures, known)
            if apart <= SAME_CONDITION:
                if position > TYPICAL:
                    self._known.insert(TYPICAL, self._known.pop(position))  # later ones keep their places
                neighbours += 1
                if neighbours == self._neighbours or apart <= SAME_SCENE:
                    return True
        return False

    def is_blank(self, figures: Figures) -> bool:
        """Whether these pictures show nothing, as under a covered lens, so that no answer is right."""
        return self._usual is not None and all(map(_shows_nothing, figures, self._usual))


def _with_slack(figures: Figures, slack: int) -> Figures:
    if slack == 1:
        return figures
    return [[level / slack for level in row[LEVELS]] + row[CONTRAST:] for row in figures]


def _level_slack(samples: Sequence[Figures]) -> int:
    """Where the samples' own levels lie far apart, so will those of ordinary inputs."""
    if len(samples) < FEWEST_FOR_SLACK:
        return 1
    for slack in LEVEL_SLACKS:
        stack = np.array([_with_slack(figures, slack) for figures in samples])
        others = np.array([np.sort(distances(each, stack))[1:] for each in stack])
        are_covered = (others[:, 0] <= SAME_SCENE) | (others[:, NEIGHBOURS - 1] <= SAME_CONDITION)
        if are_covered.mean() >= COVERED_SHARE:
            break
    return slack


def _shows_nothing(picture: list[float], usual: list[float]) -> bool:
    is_noise = picture[GRAIN] > NOISE_GRAIN >= usual[GRAIN]
    return picture[CONTRAST] <= (NOISE_CONTRAST if is_noise else BLANK_CONTRAST) * usual[CONTRAST]
