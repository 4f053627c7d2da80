"""Choosing a varied set of inputs by their appearance, and sorting one into kinds of scene."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeq.runtime.appearance import SAME_CONDITION, SAME_SCENE, Appearance, distances

# A newcomer must be this much rarer than what it replaces, so that writes die down.
RARER_FACTOR, RARER_GAP = 1.2, 0.05
MOST_KINDS = 6


class Variety:
    """Slots for inputs. A full set gives up its commonest, so a still scene holds about `alike` of them."""

    def __init__(self, slots: int, alike: int) -> None:
        self._slots, self._alike = slots, alike
        self._looks: dict[int, Appearance] = {}
        self._rarities: dict[int, float] = {}  # worked out when needed, and dropped when a neighbour changes
        self._lots = random.Random(0)

    def put(self, slot: int, look: Appearance | None) -> None:
        """None frees the slot."""
        for changed in (self._looks.pop(slot, None), look):
            if changed is not None:
                self._forget_rarities_near(changed, slot)
        if look is not None:
            self._looks[slot] = look

    def __len__(self) -> int:
        return len(self._looks)

    def slot_for(self, look: Appearance, is_full: bool = False) -> int | None:
        """Where to keep an input, or None if it adds nothing. With `is_full`, no free slot is taken."""
        if len(self._looks) < self._slots and not is_full:
            return next(slot for slot in range(self._slots) if slot not in self._looks)
        if not self._looks:
            return None
        commonest = self._commonest_first()[0]
        rarity = _reach(distances(look, np.stack(list(self._looks.values()))), self._alike)
        return commonest if rarity > RARER_FACTOR * self._rarities[commonest] + RARER_GAP else None

    def a_common_slot(self) -> int | None:
        """One of the commoner half, by lot."""
        slots = self._commonest_first()
        common = [slot for slot in slots if self._rarities[slot] <= self._rarities[slots[len(slots) // 2]]]
        return self._lots.choice(common) if common else None

    def _commonest_first(self) -> list[int]:
        if unknown := self._looks.keys() - self._rarities.keys():
            looks = np.stack(list(self._looks.values()))
            for slot in unknown:
                # One more, since it finds itself too.
                self._rarities[slot] = _reach(distances(self._looks[slot], looks), self._alike + 1)
        return sorted(self._looks, key=self._rarities.__getitem__)

    def _forget_rarities_near(self, look: Appearance, slot: int) -> None:
        self._rarities.pop(slot, None)
        if known := list(self._rarities):
            gaps = distances(look, np.stack([self._looks[each] for each in known]))
            for each, gap in zip(known, gaps, strict=True):
                if gap <= self._rarities[each]:
                    del self._rarities[each]


def _reach(gaps: NDArray[np.float64], count: int) -> float:
    """How far one must go to find so many others."""
    return float(np.partition(gaps, count - 1)[count - 1]) if count <= len(gaps) else math.inf


def varied(looks: Sequence[Appearance], most: int, alike: int) -> list[int]:
    """The positions of at most so many. A later one takes an earlier one's place only if it is rarer."""
    variety, positions = Variety(most, alike), {}
    for position, look in enumerate(looks):
        if (slot := variety.slot_for(look)) is not None:
            variety.put(slot, look)
            positions[slot] = position
    return sorted(positions.values())


def kinds(looks: NDArray[np.float64], fewest: int) -> list[NDArray[np.intp]]:
    """Positions, in groups of at least `fewest` that look alike: the tightest first, and last the rest."""
    left = np.arange(len(looks))
    groups: list[NDArray[np.intp]] = []
    while len(groups) < MOST_KINDS - 1 and len(left) >= 2 * fewest:
        centre = min(left, key=lambda position: _reach(distances(looks[position], looks[left]), fewest))
        gaps = distances(looks[centre], looks[left])
        count = int(np.sum(gaps < SAME_CONDITION))
        if count < fewest or count == len(left):
            break
        nearest_first = left[np.argsort(gaps, kind="stable")]
        count = min(count, len(left) - fewest)
        groups.append(nearest_first[:count])
        left = nearest_first[count:]
    return [*groups, left]


def inputs_per_scene(looks: NDArray[np.float64]) -> float:
    return float(np.mean([np.sum(distances(look, looks) < SAME_SCENE) for look in looks]))
