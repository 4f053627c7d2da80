"""The size that a model runs at under --scale."""

from __future__ import annotations

from edgeq.errors import TargetError

Size = tuple[int, int]  # height and width

SMALLEST_SIDE = 64  # the default ladder does not scale a smaller input, where resizing costs what it saves
FINEST_STEP, COARSEST_STEP = 16, 32


def inner_size(size: Size, scale: float, stride: int, joins_sizes: bool) -> Size:
    """The nearest smaller size that the strides divide as they do the source's.

    A model that joins maps of several sizes needs whole cells of its coarsest one.
    """
    step = min(stride, COARSEST_STEP if joins_sizes else FINEST_STEP)
    height, width = (side - step * max(round(side * (1 - scale) / step), 1) for side in size)
    if min(height, width) < step:
        raise TargetError(f"its input of {size[0]}×{size[1]} is too small to shrink so. Use a larger scale.")
    return height, width
