"""Learn each weight's rounding and each output's scale by gradient descent.

AdaRound (Nagel et al. 2020) with LSQ's learned step (Esser et al. 2020), on the quadratic loss of
a GPTQ problem. Soft codes may cross several levels, and a penalty that grows pins them to whole ones.
"""

from __future__ import annotations

import numpy as np

from edgeq.kernels.cholesky import transposed
from edgeq.kernels.gptq import BLOCK, Problem
from edgeq.kernels.linear import Floats

WORK_FLOPS = 1.2e12  # a layer's budget, which sets how many steps a large one gets
FEWEST_STEPS, MOST_STEPS = 40, 400
MOMENTUM = 0.9
FIRST_PENALTY, LAST_PENALTY = 0.01, 0.6  # against a code's own curvature
SWEEPS = 2


def learn(problem: Problem, codes: Floats, scale: Floats, low: int, high: int) -> tuple[Floats, Floats]:
    """Codes and scales that are, output by output, no worse than those given."""
    hessian = problem.lower @ transposed(problem.lower)
    pulled = hessian @ problem.target
    candidates = []
    for start in (codes, _descend(problem, hessian, pulled, scale, low, high)):
        fitted = _best_scale(hessian, pulled, start, scale)
        for _ in range(SWEEPS):
            start = _sweep(problem, hessian, start, fitted, low, high)
            fitted = _best_scale(hessian, pulled, start, fitted)
        candidates.append((problem.loss(start * fitted), start, fitted))
    (loss, codes, scale), (learned_loss, learned_codes, learned_scale) = candidates
    better = learned_loss < loss
    return np.where(better, learned_codes, codes), np.where(better, learned_scale, scale)


def _best_scale(hessian: Floats, pulled: Floats, codes: Floats, fallback: Floats) -> Floats:
    overlap = (codes * pulled).sum(1, keepdims=True)
    energy = (codes * (hessian @ codes)).sum(1, keepdims=True)
    return np.where((overlap > 0) & (energy > 0), overlap / np.maximum(energy, 1e-30), fallback)


def _largest_eigenvalue(hessian: Floats, diagonal: Floats) -> Floats:
    """Of H after scaling by its diagonal, by power iteration."""
    roots = np.sqrt(diagonal)
    vector = np.random.default_rng(0).random(diagonal.shape, np.float32)
    for _ in range(12):
        vector = hessian @ (vector / np.linalg.norm(vector, axis=1, keepdims=True) / roots) / roots
    return np.asarray(np.linalg.norm(vector, axis=1, keepdims=True))


def _descend(problem: Problem, hessian: Floats, pulled: Floats, scale: Floats, low: int, high: int) -> Floats:
    steps = int(np.clip(WORK_FLOPS / (2 * hessian.size * pulled.shape[-1]), FEWEST_STEPS, MOST_STEPS))
    rate = 1 / (_largest_eigenvalue(hessian, problem.diagonal) + LAST_PENALTY)
    soft = (problem.target / scale).clip(low, high)
    velocity = np.zeros_like(soft)
    for penalty in np.geomspace(FIRST_PENALTY, LAST_PENALTY, steps).tolist():
        pushed = hessian @ soft
        energy = (soft * pushed).sum(1, keepdims=True) + 1e-12
        slope = scale - (soft * pulled).sum(1, keepdims=True) / energy
        scale = np.maximum(scale - 0.5 * slope, 0.9 * scale)
        gradient = (pushed - pulled / scale) / problem.diagonal
        gradient += penalty / (2 * np.pi) * np.sin(2 * np.float32(np.pi) * soft)
        velocity = MOMENTUM * velocity - 2 * rate * gradient
        soft = (soft + velocity).clip(low, high)
    return np.rint(soft)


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
