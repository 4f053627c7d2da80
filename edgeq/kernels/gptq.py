"""Error-compensating rounding: GPTQ (Frantar et al. 2022), in the LDL form of Chee et al. 2023.

It minimises ‖Lᵀ(W − Q)‖² for H = L Lᵀ. Here W is groups × inputs × outputs, so a step is one row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.kernels.cholesky import factor_in_place, solver, transposed
from edgeq.kernels.linear import Floats
from edgeq.kernels.moments import Moments

BLOCK = 64
UNTRUSTED_ROWS = 100.0  # count as one


@dataclass(frozen=True)
class Damping:
    """With few rows for its size, H's correlations are partly noise, so it leans towards its diagonal."""

    of_mean: float  # this share of the mean diagonal is added
    of_own: float  # and this share of each entry, times the inputs over the rows

    def trusting(self, trust: float) -> Damping:
        """For samples that are trusted from 0 to 1. The rows of a few scenes count as far fewer."""
        return Damping(self.of_mean, self.of_own * UNTRUSTED_ROWS ** (1 - trust))


DAMPING = Damping(0.03, 4)  # less fits the samples more closely, and unseen inputs worse


@dataclass(frozen=True, eq=False)
class Problem:
    target: Floats  # the weights that best undo the earlier layers' error, inputs in `order`
    lower: Floats
    diagonal: Floats  # of H, as groups × inputs × 1
    order: NDArray[np.intp]

    def loss(self, rounded: Floats) -> Floats:
        """For each output, as groups × 1 × outputs."""
        error = transposed(self.lower) @ (self.target - rounded)
        return np.asarray(np.square(error, out=error).sum(1, keepdims=True))

    def restored(self, values: Floats) -> Floats:
        """Back to groups × outputs × inputs, in the layer's own order."""
        return transposed(values[:, np.argsort(self.order)])


def pose(weights: Floats, moments: Moments, damping: Damping = DAMPING) -> Problem:
    """Set the problem up. The moments' Hessian is used up, to save its memory."""
    hessian = moments.hessian
    inputs = hessian.shape[-1]
    diagonal = np.einsum("gii->gi", hessian).clip(0)
    order = np.argsort(diagonal.mean(0), kind="stable")  # the last, most important input rounds first
    for row in range(0, inputs, BLOCK):
        hessian[:, row : row + BLOCK] = hessian[:, row : row + BLOCK, order]
    for column in range(0, inputs, BLOCK):
        hessian[:, :, column : column + BLOCK] = hessian[:, order, column : column + BLOCK]
    diagonal = diagonal[:, order]
    # A silent group has nothing to learn from, and falls back to plain rounding.
    level = diagonal.mean(1, keepdims=True) + 1e-3 * diagonal.mean() + 1e-30
    diagonal = (diagonal * (1 + damping.of_own * inputs / moments.rows) + damping.of_mean * level) / level
    hessian /= level[..., None]
    np.einsum("gii->gi", hessian)[:] = diagonal
    lower = factor_in_place(hessian)
    target = transposed(weights)[:, order] + solver(lower)(moments.drift[:, order] / level[..., None])
    return Problem(np.ascontiguousarray(target), lower, diagonal[..., None], order)


def round_with_feedback(problem: Problem, scale: Floats, low: ArrayLike, high: ArrayLike) -> Floats:
    """Codes, as floats. Each input's rounding error is pushed on to the inputs still to come."""
    target, lower = problem.target, problem.lower
    scale, lows, highs = (
        np.broadcast_to(np.asarray(x, np.float32), target.shape) for x in (scale, low, high)
    )
    codes, error = np.empty_like(target), np.empty_like(target)
    for end in range(target.shape[1], 0, -BLOCK):
        start = max(end - BLOCK, 0)
        pushed = transposed(lower[:, end:, start:end]) @ error[:, end:]
        corner = transposed(lower[:, start:end, start:end]).copy()
        for k in range(end - 1, start - 1, -1):
            n = k - start
            pull = pushed[:, n] + (corner[:, n : n + 1, n + 1 :] @ error[:, k + 1 : end])[:, 0]
            wanted = target[:, k] + pull / corner[:, n, n, None]
            codes[:, k] = np.minimum(np.maximum(np.rint(wanted / scale[:, k]), lows[:, k]), highs[:, k])
            error[:, k] = target[:, k] - codes[:, k] * scale[:, k]
    return codes
