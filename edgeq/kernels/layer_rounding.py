"""Round one layer's weights, alone or against its real inputs, and correct its bias."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeq.kernels import bfloat16, gptq, learned_rounding, tensors
from edgeq.kernels.channels import Channels
from edgeq.kernels.cholesky import transposed
from edgeq.kernels.linear import Floats, Grid, code_range, quantize
from edgeq.kernels.moments import Moments
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.weight_scales import covering_scale, least_error_scale, weight_codes
from edgeq.kernels.weights import Rounded, Weights, per_weight

SMALLEST_GROUP_SCALE = 2.0**-14  # XNNPACK takes normal float16 numbers only
STRETCHES = (0.92, 1.1)  # of the searched scale: feedback changes which one is best


def _runs(matrix: Floats, scheme: Scheme) -> Floats:
    """The matrix with one row for each scale."""
    shapes = {"tensor": (1, -1), "group": (-1, scheme.group_size)}
    return matrix.reshape(shapes.get(scheme.granularity, matrix.shape))


def _grid(matrix: Floats, scheme: Scheme, importance: Floats | None) -> Grid:
    """With a column for each group of a row. `importance` says which weights' errors count most."""
    if scheme.granularity == "group" and scheme.short_scales:  # such a row may end in a short group
        fitted = tensors.quantize(matrix, scheme)
        return Grid(fitted.scale, fitted.zero_point, *code_range(scheme.bits, scheme.signed))
    runs = _runs(matrix, scheme)
    if scheme.method == "linear":
        scale = covering_scale(runs, scheme.bits)
    else:
        spread = None if importance is None else _runs(np.broadcast_to(importance, matrix.shape), scheme)
        scale = least_error_scale(runs, scheme.bits, spread)
    if scheme.short_scales:
        scale = bfloat16.widened(bfloat16.rounded_up(scale))
    elif scheme.granularity == "group":
        scale = scale.clip(SMALLEST_GROUP_SCALE).astype(np.float16).astype(np.float32)
    scale = scale.reshape(1 if scheme.granularity == "tensor" else len(matrix), -1)
    return Grid(scale, np.zeros(scale.shape, np.int32), *weight_codes(scheme.bits))


def _per_input(values: Floats, weights: Weights) -> Floats:
    """One value for each input channel, laid out as the weight matrix."""
    groups, outputs, taps, channels = weights.by_channel().shape
    by_tap = np.broadcast_to(values.reshape(groups, 1, channels), (groups, taps, channels))
    rows = by_tap.reshape(groups, -1)
    return rows if groups == 1 else np.repeat(rows, outputs, axis=0)


def round_alone(weights: Weights, scheme: Scheme, inputs: Channels | None, correct_bias: bool) -> Rounded:
    """With no knowledge of the other layers; `inputs` says which columns matter, and their means."""
    matrix = weights.matrix
    importance = mean = None
    if inputs is not None and weights.channels and np.isfinite(inputs.power).all():
        spread = inputs.variance if correct_bias else inputs.power
        importance = _per_input(spread / (spread.mean() + 1e-30) + 0.05, weights)
        mean = _per_input(inputs.mean, weights)
    grid = _grid(matrix, scheme, importance)
    scale = per_weight(grid.scale, scheme.group_size, weights.inputs)
    zero_point = per_weight(grid.zero_point, scheme.group_size, weights.inputs)
    codes = quantize(matrix, replace(grid, scale=scale, zero_point=zero_point)).view(np.int8)
    codes -= zero_point.astype(np.int8)
    rounded = Rounded(codes, grid.scale, grid.zero_point, scheme.group_size, weights.bias)
    if not correct_bias or weights.bias is None or mean is None:
        return rounded
    error = rounded.real()
    error -= matrix
    shift = np.einsum("oi,oi->o", error, np.broadcast_to(mean, error.shape))
    return replace(rounded, bias=weights.bias - shift)


def round_compensated(
    weights: Weights, scheme: Scheme, moments: Moments, trust: float, correct_bias: bool, threads: int
) -> Rounded:
    """Against the layer's real inputs, undoing what the earlier layers got wrong."""
    shape, grouped = weights.matrix.shape, (weights.groups, -1, weights.inputs)
    problem = gptq.pose(weights.matrix.reshape(grouped), moments, gptq.DAMPING.trusting(trust))
    importance = problem.restored(problem.diagonal)[:, 0]
    if weights.groups > 1:
        importance = np.repeat(importance, weights.outputs // weights.groups, axis=0)
    grid = _grid(problem.restored(problem.target).reshape(shape), scheme, importance)
    scale = grid.scale
    if scheme.granularity == "channel":
        column = transposed(scale.reshape(weights.groups, -1, 1))
        codes = gptq.round_with_feedback(problem, column, grid.low, grid.high)
        if scheme.method == "learned":
            codes, column = _best_stretch(problem, codes, column, grid.low, grid.high)
            codes, column = learned_rounding.learn(problem, codes, column, grid.low, grid.high, threads)
        scale = column.reshape(-1, 1)
    else:

        def in_order(per_group: Floats) -> Floats:
            whole = np.broadcast_to(per_weight(per_group, scheme.group_size, weights.inputs), shape)
            return transposed(whole.reshape(grouped))[:, problem.order]

        zero_point = in_order(grid.zero_point.astype(np.float32))
        low, high = grid.low - zero_point, grid.high - zero_point
        codes = gptq.round_with_feedback(problem, in_order(scale), low, high)
    matrix = problem.restored(codes).reshape(shape).astype(np.int8, order="C")
    rounded = Rounded(matrix, scale, grid.zero_point, scheme.group_size, weights.bias)
    if weights.bias is None or not correct_bias:
        return rounded
    return replace(rounded, bias=weights.bias + moments.bias_shift(rounded.real().reshape(grouped)))


def _best_stretch(
    problem: gptq.Problem, codes: Floats, scale: Floats, low: int, high: int
) -> tuple[Floats, Floats]:
    best_scale, best_loss = scale, problem.loss(codes * scale)
    for stretch in STRETCHES:
        other = gptq.round_with_feedback(problem, scale * stretch, low, high)
        loss = problem.loss(other * (scale * stretch))
        better = loss < best_loss
        codes = np.where(better, other, codes)
        best_scale = np.where(better, scale * stretch, best_scale)
        best_loss = np.minimum(loss, best_loss)
    return codes, best_scale
