"""A layer's weights as a matrix with one row for each output channel, in float and rounded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.linear import Floats


@dataclass(frozen=True)
class WindowAxis:
    """How a convolution slides along one axis of its input."""

    size: int
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] | None = None  # before and after; None is SAME

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def padding_for(self, side: int) -> tuple[int, int]:
        if self.padding is not None:
            return self.padding
        steps = -(-side // self.stride)
        total = max((steps - 1) * self.stride + self.span - side, 0)
        return total // 2, total - total // 2


@dataclass(frozen=True, eq=False)
class Weights:
    matrix: Floats  # each row goes tap by tap, through the input channels of its group
    bias: Floats | None = None
    channels: int = 0  # of the input; 0 where its last axis does not hold them
    groups: int = 1  # independent sets of input channels
    window: tuple[WindowAxis, ...] | None = ()  # empty for a dense layer; None where it cannot be told
    is_shared: bool = False  # another layer reads the same constant, so neither may change it alone

    @property
    def outputs(self) -> int:
        return len(self.matrix)

    @property
    def inputs(self) -> int:
        """How many values one output is the sum of."""
        return int(self.matrix.shape[1])

    def by_channel(self) -> Floats:
        """As groups × outputs × taps × channels."""
        return self.matrix.reshape(self.groups, self.outputs // self.groups, -1, self.channels // self.groups)


def per_weight(per_group: NDArray[Any], group_size: int, inputs: int) -> NDArray[Any]:
    """Scales or zero points, made to broadcast against the matrix. A row's last group may be short."""
    if per_group.shape[1] == 1:
        return per_group
    return np.repeat(per_group, group_size, axis=1)[:, :inputs]


@dataclass(frozen=True, eq=False)
class Rounded:
    codes: NDArray[np.int8]  # outputs × inputs, less their zero points
    scale: Floats  # 1 × 1, outputs × 1 or outputs × groups
    zero_point: NDArray[np.int32]  # in the scale's shape
    group_size: int
    bias: Floats | None

    def real(self) -> Floats:
        scale = per_weight(self.scale, self.group_size, self.codes.shape[1])
        return np.asarray(self.codes * scale, np.float32)
