"""How one array is quantized, and which of its values share a scale. Free of NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgeq.errors import InputError, suggest

GRANULARITIES = ("tensor", "channel", "group", "block")
GRID_METHODS = ("linear", "mse", "learned")
LEVEL_METHODS = ("logarithmic", "power_of_two", "kmeans")
FEWEST_BITS, MOST_BITS = 2, 16


@dataclass(frozen=True)
class Scheme:
    """An array is seen as a matrix with one row for each index along `axis`, and is cut into tiles.

    A tile shares a scale. It is the tensor, a row, `group_size` values of a row, or a square block of
    that side. The last group or block may be smaller.
    """

    bits: int = 8
    signed: bool = True  # of the codes
    symmetric: bool = True
    granularity: str = "tensor"
    group_size: int = 32
    axis: int = 0
    method: str = "linear"
    short_scales: bool = False  # bfloat16, not float32: half the bytes, for steps under 1% wider

    def __post_init__(self) -> None:
        if type(self.bits) is not int or not FEWEST_BITS <= self.bits <= MOST_BITS:
            raise InputError(f"{self.bits} bits cannot be used. Give {FEWEST_BITS} to {MOST_BITS}.")
        if type(self.group_size) is not int or self.group_size < 1:
            raise InputError(f"A group size of {self.group_size} cannot be used. Give 1 or more.")
        for word, known in ((self.granularity, GRANULARITIES), (self.method, GRID_METHODS + LEVEL_METHODS)):
            if word not in known:
                raise InputError(f"'{word}' is not known. {suggest(str(word), known)}")
        if self.has_levels and not self.symmetric:
            raise InputError(f"The {self.method} method has no zero point. Make the scheme symmetric.")

    @property
    def has_levels(self) -> bool:
        """Codes index a table of levels, and are not steps on an even grid."""
        return self.method in LEVEL_METHODS

    def matrix_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        if len(shape) < 2 and self.granularity != "channel":
            return 1, math.prod(shape)
        sizes = list(shape or (1,))
        if not -len(sizes) <= self.axis < len(sizes):
            raise InputError(f"An array of {len(shape)} axes has no axis {self.axis}. Choose another.")
        return sizes.pop(self.axis), math.prod(sizes)

    def tile_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        rows, columns = (max(size, 1) for size in self.matrix_shape(shape))
        side = self.group_size
        return {
            "tensor": (rows, columns),
            "channel": (1, columns),
            "group": (1, min(side, columns)),
            "block": (min(side, rows), min(side, columns)),
        }[self.granularity]

    def tile_counts(self, shape: tuple[int, ...]) -> tuple[int, int]:
        (rows, columns), (height, width) = self.matrix_shape(shape), self.tile_shape(shape)
        return -(-rows // height), -(-columns // width)

    def stored_sizes(self, shape: tuple[int, ...]) -> dict[str, tuple[str, int]]:
        """The NumPy type and the length of each array that `quantize` makes."""
        tiles = math.prod(self.tile_counts(shape))
        sizes = {
            "codes": ("u1", (math.prod(shape) * self.bits + 7) // 8),
            "scales": ("u2" if self.short_scales else "f4", tiles),
        }
        if not self.symmetric:
            sizes["zero_points"] = ("u1", (tiles * self.bits + 7) // 8)
        if self.method == "kmeans":
            sizes["levels"] = ("f4", 1 << self.bits)
        return sizes
