"""Round one layer's weights by its method, and correct its bias."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeq.formats.tflite.graph import Operator
from edgeq.kernels import gptq, learned_rounding
from edgeq.kernels.cholesky import transposed
from edgeq.kernels.linear import Floats, quantize
from edgeq.kernels.moments import Moments
from edgeq.kernels.weight_scales import covering_scale, least_error_scale, weight_codes, weight_grid
from edgeq.quantizer.efforts import Effort
from edgeq.quantizer.layer import WEIGHT_BITS, Layer
from edgeq.quantizer.tflite.graph.observe import Channels
from edgeq.quantizer.tflite.graph.weights import Rounded, bias_of, by_input_channel, matrix_of
from edgeq.runtime.isolate import return_free_memory

SMALLEST_GROUP_SCALE = 2.0**-14  # XNNPACK takes normal float16 numbers only
STRETCHES = (0.92, 1.1)  # of the searched scale: feedback changes which one is best


def _runs(matrix: Floats, layer: Layer) -> Floats:
    """The matrix with one row for each scale."""
    return matrix.reshape(
        {"tensor": (1, -1), "group": (-1, layer.group_size)}.get(layer.granularity, matrix.shape)
    )


def _scales(matrix: Floats, layer: Layer, importance: Floats | None) -> Floats:
    bits, runs = WEIGHT_BITS[layer.weights], _runs(matrix, layer)
    if layer.method == "nearest":
        scale = covering_scale(runs, bits)
    else:
        spread = None if importance is None else _runs(np.broadcast_to(importance, matrix.shape), layer)
        scale = least_error_scale(runs, bits, spread)
    if layer.granularity == "group":
        scale = scale.clip(SMALLEST_GROUP_SCALE).astype(np.float16).astype(np.float32)
    return scale.reshape(1 if layer.granularity == "tensor" else len(matrix), -1)


def _per_input(values: Floats, weights: Floats) -> Floats:
    """One value for each input channel, laid out as the weight matrix."""
    groups, outputs, taps, channels = weights.shape
    row = np.broadcast_to(values.reshape(groups, 1, 1, channels), (groups, 1, taps, channels)).reshape(
        groups, -1
    )
    return row if groups == 1 else np.repeat(row, outputs, axis=0)


def round_alone(operator: Operator, layer: Layer, inputs: Channels | None, correct_bias: bool) -> Rounded:
    """With no knowledge of the other layers; `inputs` says which columns matter, and their means."""
    matrix, bias, by_channel = matrix_of(operator), bias_of(operator), by_input_channel(operator)
    importance = mean = None
    if inputs is not None and by_channel is not None and np.isfinite(inputs.power).all():
        spread = inputs.variance if correct_bias else inputs.power
        importance = _per_input(spread / (spread.mean() + 1e-30) + 0.05, by_channel)
        mean = _per_input(inputs.mean, by_channel)
    scale = _scales(matrix, layer, importance)
    grouped = matrix.reshape(len(matrix), scale.shape[1], -1)
    codes = quantize(grouped, weight_grid(scale[..., None], WEIGHT_BITS[layer.weights]))
    rounded = Rounded(codes.reshape(matrix.shape), scale, bias)
    if not correct_bias or bias is None or mean is None:
        return rounded
    error = rounded.real()
    error -= matrix
    return replace(rounded, bias=bias - np.einsum("oi,oi->o", error, np.broadcast_to(mean, error.shape)))


def round_compensated(
    operator: Operator,
    layer: Layer,
    moments: Moments,
    correct_bias: bool,
    threads: int,
    effort: Effort,
    trust: float,
) -> Rounded:
    """Against the layer's real inputs, undoing what the earlier layers got wrong."""
    matrix, bias = matrix_of(operator), bias_of(operator)
    groups, inputs = len(moments.mean), matrix.shape[1]
    damping = gptq.FIRM_DAMPING if effort.damps_firmly else gptq.LIGHT_DAMPING
    problem = gptq.pose(matrix.reshape(groups, -1, inputs), moments, damping.trusting(trust))
    low, high = weight_codes(WEIGHT_BITS[layer.weights])
    importance = np.repeat(
        problem.restored(problem.diagonal)[:, 0], len(matrix) // groups if groups > 1 else 1, 0
    )
    scale = _scales(problem.restored(problem.target).reshape(matrix.shape), layer, importance)
    if layer.granularity == "channel":
        column = transposed(scale.reshape(groups, -1, 1))
        codes = gptq.round_with_feedback(problem, column, low, high)
        if layer.method == "learned":
            codes, column = _best_stretch(problem, codes, column, low, high)
            return_free_memory()
            codes, column = learned_rounding.learn(
                problem, codes, column, low, high, threads, effort.learning_flops
            )
        scale = column.reshape(-1, 1)
    else:
        spread = np.broadcast_to(np.repeat(scale, inputs // scale.shape[1], axis=1), matrix.shape)
        ordered = transposed(spread.reshape(groups, -1, inputs))[:, problem.order]
        codes = gptq.round_with_feedback(problem, ordered, low, high)
    rounded = Rounded(problem.restored(codes).reshape(matrix.shape).astype(np.int8, order="C"), scale, bias)
    if bias is None or not correct_bias:
        return rounded
    return replace(rounded, bias=bias + moments.bias_shift(rounded.real().reshape(groups, -1, inputs)))


def _best_stretch(
    problem: gptq.Problem, codes: Floats, scale: Floats, low: int, high: int
) -> tuple[Floats, Floats]:
    best_scale, best_loss = scale, problem.loss(codes * scale)
    for stretch in STRETCHES:
        other = gptq.round_with_feedback(problem, scale * stretch, low, high)
        loss = problem.loss(other * (scale * stretch))
        better, best_loss = loss < best_loss, np.minimum(loss, best_loss)
        codes, best_scale = np.where(better, other, codes), np.where(better, scale * stretch, best_scale)
    return codes, best_scale
