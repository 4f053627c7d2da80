from copy import deepcopy

import numpy as np
import pytest

from edgeq.kernels import gptq, learned_rounding
from edgeq.kernels.cholesky import factor_in_place, solver, transposed
from edgeq.kernels.moments import Moments
from edgeq.kernels.weight_scales import covering_scale, least_error_scale


def correlated(rng, groups, rows, inputs):
    mixing = np.eye(inputs) + rng.standard_normal((groups, inputs, inputs)) * 2 / np.sqrt(inputs)
    return (rng.standard_normal((groups, rows, inputs)) @ mixing + 3).astype(np.float32)


def moments_of(weights, quantized, source):
    moments = Moments(weights, centred=True)
    for part in np.array_split(np.arange(source.shape[1]), 3):
        moments.add(quantized[:, part], source[:, part], np.ones(len(part), np.float32))
    moments.finish()
    return moments


@pytest.mark.parametrize("size", [1, 9, 128, 300])
def test_the_blocked_factorisation_solves_as_numpy_does(size):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2, 3 * size + 5, size)).astype(np.float32)
    matrix, right = transposed(rows) @ rows, rng.standard_normal((2, size, 4)).astype(np.float32)
    solved = solver(factor_in_place(matrix.copy()))(right.copy())
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, right), atol=1e-4)


def test_moments_are_the_weighted_covariance():
    rng = np.random.default_rng(0)
    rows, row_weights = correlated(rng, 1, 50, 800), rng.uniform(0, 2, 50).astype(np.float32)
    moments = Moments(np.ones((1, 1, 800), np.float32), centred=True)
    moments.add(rows.copy(), rows.copy(), row_weights)
    moments.finish()
    np.testing.assert_allclose(moments.hessian[0], np.cov(rows[0].T, aweights=row_weights, ddof=0), atol=1e-3)


@pytest.mark.parametrize(("groups", "outputs", "inputs"), [(1, 24, 150), (40, 1, 25)])
def test_feedback_beats_plain_rounding_and_learning_beats_feedback(groups, outputs, inputs):
    rng = np.random.default_rng(0)
    rows, weights = (
        correlated(rng, groups, 4000, inputs),
        rng.standard_normal((groups, outputs, inputs), np.float32),
    )
    problem = gptq.pose(weights, moments_of(weights, rows, rows))
    scale = transposed(least_error_scale(weights, 4))

    def error(codes, scale):
        return np.var(rows @ transposed(problem.restored(codes * scale) - weights), axis=1).mean()

    codes = gptq.round_with_feedback(problem, scale, -8, 7)
    learned = learned_rounding.learn(deepcopy(problem), codes, scale, -8, 7)
    assert error(np.rint(problem.target / scale).clip(-8, 7), scale) * 0.8 > error(codes, scale)
    assert error(codes, scale) * 0.95 > error(*learned)


def test_the_target_and_the_bias_undo_an_earlier_layers_error():
    rng = np.random.default_rng(0)
    source, weights = correlated(rng, 1, 4000, 12), rng.standard_normal((1, 5, 12), np.float32)
    quantized = source * np.float32(0.8) + 1
    moments = moments_of(weights, quantized, source)
    problem = gptq.pose(weights, moments)
    moved = problem.restored(problem.target)
    wanted = source @ transposed(weights)
    assert (
        np.abs(quantized @ transposed(moved) + moments.bias_shift(moved) - wanted).mean()
        < 0.02 * wanted.std()
    )


def test_firm_damping_does_better_on_unseen_rows_when_rows_are_few():
    rng = np.random.default_rng(0)
    rows, weights = correlated(rng, 1, 4200, 150), rng.standard_normal((1, 24, 150), np.float32)
    noisy = rows + rng.standard_normal(rows.shape, np.float32) / 4
    scale = transposed(least_error_scale(weights, 4))

    def unseen_error(damping):
        problem = gptq.pose(weights, moments_of(weights, noisy[:, :200], rows[:, :200]), damping)
        rounded = problem.restored(gptq.round_with_feedback(problem, scale, -8, 7) * scale)
        gap = noisy[:, 200:] @ transposed(rounded) - rows[:, 200:] @ transposed(weights)
        return np.var(gap, axis=1).mean()

    assert unseen_error(gptq.DAMPING) < unseen_error(gptq.Damping(0.01, 0.5))


def test_the_searched_scale_has_less_error_than_the_covering_one():
    weights = np.random.default_rng(0).laplace(size=(8, 500)).astype(np.float32)

    def error(scale):
        return np.square(np.rint(weights / scale).clip(-8, 7) * scale - weights).sum()

    assert error(least_error_scale(weights, 4)) < 0.9 * error(covering_scale(weights, 4))


def test_threads_change_neither_the_moments_nor_what_learning_gains(monkeypatch):
    monkeypatch.setattr(learned_rounding, "MOST_STEPS", 16)
    rng = np.random.default_rng(0)
    rows, weights = correlated(rng, 1, 1000, 800), rng.standard_normal((1, 150, 800), np.float32)
    scale = transposed(least_error_scale(weights, 4))

    def learned(threads):
        moments = Moments(weights, True, threads)
        moments.add(rows.copy(), rows * np.float32(1.01), np.ones(1000, np.float32))
        moments.finish()
        problem = gptq.pose(weights, moments)
        codes, scales = learned_rounding.learn(
            problem, gptq.round_with_feedback(problem, scale, -8, 7), scale, -8, 7, threads
        )
        return problem.target, problem.loss(codes * scales).sum()

    (target, loss), (threaded_target, threaded_loss) = learned(1), learned(3)
    np.testing.assert_array_equal(target, threaded_target)
    assert threaded_loss == pytest.approx(loss, rel=0.01)
