"""Blocked Cholesky in float32, in place. numpy.linalg would take six times the memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgeq.kernels.linear import Floats

BLOCK = 128


def transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)


def factor_in_place(matrices: Floats) -> Floats:
    """Replace each H of a stack with the lower triangular L for which H = L Lᵀ."""
    for start in range(0, matrices.shape[-1], BLOCK):
        end = start + BLOCK
        panel = matrices[:, start:, start:end]
        panel -= matrices[:, start:, :start] @ transposed(matrices[:, start:end, :start])
        corner = np.linalg.cholesky(panel[:, :BLOCK])
        panel[:, BLOCK:] = panel[:, BLOCK:] @ transposed(np.linalg.inv(corner))
        panel[:, :BLOCK] = corner
        matrices[:, start:end, end:] = 0
    return matrices


def solver(lower: Floats) -> Callable[[Floats], Floats]:
    """A function that replaces B with the X for which L Lᵀ X = B."""
    blocks = [slice(start, start + BLOCK) for start in range(0, lower.shape[-1], BLOCK)]
    inverses = [np.linalg.inv(lower[:, block, block]) for block in blocks]

    def solve(x: Floats) -> Floats:
        for block, inverse in zip(blocks, inverses, strict=True):
            x[:, block] = inverse @ (x[:, block] - lower[:, block, : block.start] @ x[:, : block.start])
        for block, inverse in zip(blocks[::-1], inverses[::-1], strict=True):
            known = transposed(lower[:, block.stop :, block]) @ x[:, block.stop :]
            x[:, block] = transposed(inverse) @ (x[:, block] - known)
        return x

    return solve
