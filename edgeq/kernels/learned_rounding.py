"""Learn each weight's rounding and each output's scale by gradient descent on a GPTQ problem's loss.

Soft weights take gradient steps, preconditioned by the Hessian, under a growing penalty that ties them
to their rounded copy (ADMM, as in Leng et al. 2018). AdaRound's plain steps stall above GPTQ's loss
here, because neighbouring inputs are strongly correlated.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from edgeq.kernels.cholesky import factor_in_place, solver, transposed
from edgeq.kernels.gptq import BLOCK, Problem
from edgeq.kernels.linear import Floats
from edgeq.kernels.parallel import in_threads, spans

WORK_FLOPS = 2e11  # a layer's budget, which sets how many steps a large one gets
FEWEST_STEPS, MOST_STEPS = 24, 480
STAGES = 8  # each has its own penalty, and so its own factorisation
STEPS_A_STAGE = 8  # at least: a factorisation costs a large layer as much as its steps do
FIRST_PENALTY, LAST_PENALTY = 0.35, 1.2  # against a weight's own curvature
SCALE_RATE = 0.5  # of a Newton step, once a stage


def learn(
    problem: Problem, codes: Floats, scale: Floats, low: int, high: int, threads: int = 1
) -> tuple[Floats, Floats]:
    """Codes and scales that are, output by output, no worse than those given.

    The problem's factor is used up as a work space, to save its memory.
    """
    affordable = WORK_FLOPS / (2 * problem.lower.size * codes.shape[-1])
    steps = int(np.clip(affordable, FEWEST_STEPS, MOST_STEPS))
    stages = min(steps // STEPS_A_STAGE, STAGES)
    first_loss = problem.loss(codes * scale)
    hessian = problem.lower
    hessian[:] = problem.lower @ transposed(problem.lower)
    pulled = hessian @ problem.target
    learned, learned_scale = _descend(
        problem, hessian, pulled, codes, scale, (low, high), steps, stages, threads
    )
    learned = _sweep(
        problem, hessian, learned, _best_scale(hessian, pulled, learned, learned_scale), low, high
    )
    learned_scale = _best_scale(hessian, pulled, learned, learned_scale)
    error = problem.target - learned * learned_scale
    better = np.einsum("gio,gio->go", error, hessian @ error)[:, None] < first_loss
    return np.where(better, learned, codes), np.where(better, learned_scale, scale)


def _best_scale(hessian: Floats, pulled: Floats, codes: Floats, fallback: Floats) -> Floats:
    overlap = (codes * pulled).sum(1, keepdims=True)
    energy = (codes * (hessian @ codes)).sum(1, keepdims=True)
    return np.where((overlap > 0) & (energy > 0), overlap / np.maximum(energy, 1e-30), fallback)


def _descend(
    problem: Problem,
    hessian: Floats,
    pulled: Floats,
    codes: Floats,
    scale: Floats,
    limits: tuple[int, int],
    steps: int,
    stages: int,
    threads: int,
) -> tuple[Floats, Floats]:
    codes, scale = codes.copy(), scale.copy()
    tension = np.zeros_like(codes)  # the Lagrange multipliers, over the diagonal
    panels = _lower_panels(hessian)  # it is factored in place, and half of it is enough to restore it

    def stage(penalty: float, precondition: Callable[[Floats], Floats], outputs: slice) -> None:
        own_pulled, own_codes, own_scale, own_tension = (
            np.ascontiguousarray(whole[..., outputs]) for whole in (pulled, codes, scale, tension)
        )
        for _ in range(steps // stages):
            tied: Floats = penalty * own_scale * own_codes - own_tension
            soft = precondition(own_pulled + problem.diagonal * tied)
            own_codes = np.rint((soft + own_tension / penalty) / own_scale).clip(*limits)
            own_tension += penalty * (soft - own_codes * own_scale)
        codes[..., outputs], tension[..., outputs] = own_codes, own_tension

    def rescale(outputs: slice) -> None:
        own_pulled, own_codes, own_scale = (
            np.ascontiguousarray(whole[..., outputs]) for whole in (pulled, codes, scale)
        )
        scale[..., outputs] += SCALE_RATE * (
            _best_scale(hessian, own_pulled, own_codes, own_scale) - own_scale
        )

    parts = spans(codes.shape[-1], threads)
    for penalty in np.geomspace(FIRST_PENALTY, LAST_PENALTY, stages).tolist():
        np.einsum("gii->gi", hessian)[:] += penalty * problem.diagonal[..., 0]
        precondition = solver(factor_in_place(hessian))
        in_threads([partial(stage, penalty, precondition, part) for part in parts], threads)
        _restore_symmetric(hessian, panels)
        in_threads([partial(rescale, part) for part in parts], threads)
    return codes, scale


def _lower_panels(matrices: Floats) -> list[Floats]:
    """A copy of each block of rows, as far as the diagonal."""
    starts = range(0, matrices.shape[-1], BLOCK)
    return [matrices[:, start : start + BLOCK, : start + BLOCK].copy() for start in starts]


def _restore_symmetric(matrices: Floats, panels: list[Floats]) -> None:
    for number, panel in enumerate(panels):
        start, end = number * BLOCK, (number + 1) * BLOCK
        matrices[:, start:end, :end] = panel
        matrices[:, :start, start:end] = transposed(panel[..., :start])


def _sweep(problem: Problem, hessian: Floats, codes: Floats, scale: Floats, low: int, high: int) -> Floats:
    """One pass of coordinate descent: each code in turn moves to its best whole value."""
    codes = codes.copy()
    gap = problem.target / scale - codes
    for start in range(0, codes.shape[1], BLOCK):
        block = slice(start, start + BLOCK)
        corner, pull = hessian[:, block, block], hessian[:, block] @ gap
        moves = np.zeros_like(pull)
        for n in range(pull.shape[1]):
            rest = pull[:, n] - (corner[:, n : n + 1, :n] @ moves[:, :n])[:, 0]
            now = codes[:, start + n]
            moves[:, n] = np.rint(now + rest / corner[:, n, n, None]).clip(low, high) - now
        codes[:, block] += moves
        gap[:, block] -= moves
    return codes
