"""A model's input or output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float = 0.0  # 0 when the port is not quantized
    zero_point: int = 0
    aliases: tuple[str, ...] = ()  # its names in the model's signatures
    free_axes: tuple[int, ...] = ()  # where the caller chooses the size

    @classmethod
    def with_open_sizes(cls, name: str, sizes: list[int], dtype: np.dtype[Any]) -> Port:
        """A size under 1 is left open. An open batch axis counts as 1."""
        free = tuple(n for n, size in enumerate(sizes) if size <= 0 and (n or len(sizes) == 1))
        return cls(name, tuple(max(size, 1) for size in sizes), dtype, free_axes=free)

    def takes(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            size == stated or (axis in self.free_axes and size > 0)
            for axis, (size, stated) in enumerate(zip(shape, self.shape, strict=True))
        )

    def encode(self, real: NDArray[Any]) -> NDArray[Any]:
        """Real values as the port takes them."""
        if self.scale and self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            real = np.clip(np.rint(real / self.scale) + self.zero_point, limits.min, limits.max)
        stored = np.asarray(real, self.dtype)
        return stored if self.free_axes and stored.ndim == len(self.shape) else stored.reshape(self.shape)

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        """The real values that the port's own stand for."""
        if self.scale and self.dtype.kind in "iu":
            return (stored.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)
        return stored
