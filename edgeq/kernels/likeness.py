"""Which inputs show the same scene: frames of one camera, crops of one photo, or one signal twice."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import median

SIDE = 32  # of a thumbnail
SAME_EDGES = 0.4  # a cosine. Unrelated photos stay under 0.3
BEYOND_CHANCE = 5.0  # in standard deviations, for pictures with few edges
BLANK = 0.004  # a picture with less contrast than one step of 8 bits shows nothing, like a covered lens
COLOUR_LEVELS, GREY_LEVELS = 6, 32  # of a palette, in each channel
SAME_PALETTE = 0.93  # only pictures whose colours overlap this much are searched for a crop
CELLS = 8  # a side, in which a part of one picture is compared with a part of another
MIDDLE = 0.7  # of a side: the part of a crop that is looked for in the other picture
WINDOW_SHARES = (0.45, 0.53, 0.61, 0.7, 0.8, 0.9, 1.0)  # of a side
WINDOW_STEP = 0.05
SAME_PART = 0.45  # the difference between two parts, as a share of their contrast
EXCERPT_VALUES = 512  # of an input that is no picture
SAME_VALUES = 0.1  # the difference between two excerpts, as a share of their spread
SAME_DIRECTION = 0.99  # a cosine that such a pair must reach
MOST_TRIES = 3
BLOCK = 256  # rows at a time, which bounds the memory

Scenes = NDArray[np.intp]  # for each input, the position of the first one of its scene


def _spread_over(length: int, count: int) -> NDArray[np.intp]:
    return ((np.arange(count) + 0.5) * length / count).astype(np.intp)


def _halved(planes: Floats) -> Floats:
    bands = planes[:, ::2] + planes[:, 1::2]
    return np.asarray((bands[..., ::2] + bands[..., 1::2]) / 4)


def thumbnail(picture: NDArray[Any]) -> Floats:
    """From rows × columns × channels, with the channels first. Means of four calm a sensor's noise."""
    rows, columns = (_spread_over(length, 2 * SIDE) for length in picture.shape[:2])
    picked = np.moveaxis(picture[rows].take(columns, axis=1), -1, 0).astype(np.float32, order="C")
    return _halved(picked)


def excerpt(values: NDArray[Any]) -> Floats:
    return np.asarray(values.ravel()[_spread_over(values.size, EXCERPT_VALUES)], np.float32)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def _edges(greys: Floats) -> Floats:
    """Unit vectors of where each picture gets lighter and darker.

    Strong edges count no more than faint ones, so a passer-by or a change of exposure moves them little.
    """
    steps = np.hstack([np.diff(greys, axis=axis).reshape(len(greys), -1) for axis in (1, 2)])
    sizes = np.abs(steps)
    middle = sizes.shape[1] // 2
    usual = np.partition(sizes, middle, axis=1)[:, middle] + 0.01 * sizes.mean(1)
    return _unit(steps / (sizes + usual[:, None] + 1e-30))


def _palettes(thumbnails: Sequence[Floats]) -> Floats:
    """Unit vectors whose products are the overlap of two pictures' colours."""
    low, high = min(each.min() for each in thumbnails), max(each.max() for each in thumbnails)
    channels = min(len(thumbnails[0]), 3)
    levels = GREY_LEVELS if channels == 1 else COLOUR_LEVELS
    counts = []
    for each in thumbnails:
        steps = (each[:channels] - low) * (0.999 * levels / (high - low + 1e-30))
        colours = levels ** np.arange(channels) @ steps.astype(np.intp).reshape(channels, -1)
        counts.append(np.bincount(colours, minlength=levels**channels))
    return _unit(np.sqrt(np.array(counts, np.float32)))


@cache
def _cell_means(share: float, step: float) -> Floats:
    """A matrix that averages a thumbnail's side into the cells of a window, at each of its places."""
    places = 1 + round((1 - share) / step)
    starts = np.linspace(0, 1 - share, places) if places > 1 else np.array([(1 - share) / 2])
    borders = SIDE * (starts[:, None] + share * np.arange(CELLS + 1) / CELLS)
    covered = np.diff(np.clip(borders[..., None] - np.arange(SIDE), 0, 1), axis=1)
    return np.asarray(covered / covered.sum(-1, keepdims=True), np.float32).reshape(-1, SIDE)


def _windows(grey: Floats, share: float, step: float) -> Floats:
    matrix = _cell_means(share, step)
    places = len(matrix) // CELLS
    cells = (matrix @ grey @ matrix.T).reshape(places, CELLS, places, CELLS)
    return cells.transpose(0, 2, 1, 3).reshape(-1, CELLS * CELLS)


def _is_part_of(crop: Floats, whole: Floats) -> bool:
    middle = _windows(crop, MIDDLE, step=1)
    differences = np.vstack([_windows(whole, share, WINDOW_STEP) for share in WINDOW_SHARES]) - middle
    least = np.einsum("wc,wc->w", differences, differences).min() / CELLS**2
    return bool(least <= SAME_PART**2 * middle.var())


def _join(scenes: Scenes, members: NDArray[np.intp] | list[int]) -> None:
    found = scenes[members]
    if len(found) and found.min() != found.max():
        scenes[np.isin(scenes, found)] = found.min()


def _candidates(scenes: Scenes, cosines: Floats, least_cosine: float) -> Iterator[int]:
    """The nearest input. Few lie near a scene of several, so there more are tried, and from further off."""
    for tries in range(MOST_TRIES):
        other = int(cosines.argmax())
        if np.count_nonzero(scenes == scenes[other]) == 1:
            if not tries and cosines[other] >= least_cosine:
                yield other
            return
        if 1 - cosines[other] <= 3 * (1 - least_cosine):
            yield other
        cosines[other] = -1


def _join_nearest(
    scenes: Scenes, vectors: Floats, least_cosine: float, are_alike: Callable[[int, int], bool]
) -> None:
    """Each input tries the nearest ones in other scenes, until no more scenes are joined."""
    are_alike = cache(are_alike)
    before = None
    while before is None or (before != scenes).any():
        before = scenes.copy()
        for start in range(0, len(vectors), BLOCK):
            for one, cosines in enumerate(vectors[start : start + BLOCK] @ vectors.T, start):
                cosines[scenes == scenes[one]] = -1
                for other in _candidates(scenes, cosines, least_cosine):
                    if are_alike(min(one, other), max(one, other)):
                        _join(scenes, [one, other])
                        break


def _join_same_edges(scenes: Scenes, greys: Floats) -> None:
    starts = range(0, len(greys), BLOCK)
    edges = np.vstack([_edges(greys[start : start + BLOCK]) for start in starts])
    for start in starts:
        block = edges[start : start + BLOCK]
        by_chance = np.linalg.norm(np.square(block), axis=1, keepdims=True)
        are_alike = block @ edges.T >= np.maximum(SAME_EDGES, BEYOND_CHANCE * by_chance).clip(max=0.95)
        for row in are_alike[are_alike.sum(1) > 1]:
            _join(scenes, np.flatnonzero(row))


def scenes_of_pictures(thumbnails: Sequence[Floats]) -> Scenes:
    """Their values run from 0 for black to 1 for white."""
    scenes = np.arange(len(thumbnails))
    greys = np.array([each.mean(0) for each in thumbnails])
    coarse = _halved(_halved(greys))
    _join(scenes, np.flatnonzero(coarse.std((1, 2)) < BLANK))
    _join_same_edges(scenes, greys)

    def are_crops(one: int, other: int) -> bool:
        return _is_part_of(greys[one], greys[other]) or _is_part_of(greys[other], greys[one])

    _join_nearest(scenes, _palettes(thumbnails), SAME_PALETTE, are_crops)
    return scenes


def scenes_of_values(excerpts: Sequence[Floats]) -> Scenes:
    scenes, rows = np.arange(len(excerpts)), np.array(excerpts, np.float64)
    centred = rows - rows.mean(1, keepdims=True)

    def are_alike(one: int, other: int) -> bool:
        """Most values must agree too, or one large column would hide all the others."""
        differences = np.abs(rows[one] - rows[other])
        if np.linalg.norm(differences) > SAME_VALUES * np.linalg.norm(centred[one]):
            return False
        spread = np.abs(rows[one] - median(rows[one]))
        return median(differences) <= SAME_VALUES * median(spread)

    _join_nearest(scenes, _unit(centred).astype(np.float32), SAME_DIRECTION, are_alike)
    return scenes
