"""Run thin int8 layers on several pixels at once, with exactly the same integer sums.

An integer kernel reads 8 channels at a step and writes 16, so on 3 or 8 channels most of its work is wasted.
Reshaping lays neighbouring pixels side by side as channels and moves no data. The layer's weights are then
spread out, with zeros between them, to match.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from edgeq.formats.tflite.graph import Graph, Operator, Quantization, Tensor, constant
from edgeq.quantizer.tflite.graph.operators import ROWS, fused_activation, has_known_shape
from edgeq.quantizer.tflite.graph.weights import data_of, groups_of, padding_of, weights_of, window_of

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
FOLDED_KINDS = {"convolutions": ("CONV_2D",), "all": CONVOLUTIONS}  # by a recipe's `fold`
READ_LANES, WRITTEN_LANES = 8, 16
TAP_OVERHEAD = 12  # starting on each position of a window costs as much as this many channels
MOST_PIXELS = 4

Padding = NDArray[np.int32]  # before and after, for each of the four axes


@dataclass(frozen=True)
class Fold:
    """How many neighbouring pixels of a row become one."""

    inputs: int
    outputs: int


def _is_thin(operator: Operator) -> bool:
    """A convolution whose channels fill no more than one step of a kernel."""
    if operator.kind not in CONVOLUTIONS or not has_known_shape(operator):
        return False
    source = data_of(operator)
    is_plain = all(axis.dilation == 1 for axis in window_of(operator)) and not source.free_axes
    is_grouped = operator.kind == "CONV_2D" and groups_of(operator) > 1
    most_outputs = READ_LANES if operator.kind == "DEPTHWISE_CONV_2D" else np.inf
    is_narrow = source.shape[-1] <= READ_LANES and operator.outputs[0].shape[-1] <= most_outputs
    return is_plain and is_narrow and not is_grouped


def _is_int8(operator: Operator) -> bool:
    tensors = (data_of(operator), weights_of(operator), *operator.outputs)
    return all(tensor.type == "int8" and tensor.quantization for tensor in tensors)


def _spatial_padding(operator: Operator | None) -> Padding | None:
    """What an int8 PAD adds, if that is only to the height and the width."""
    if operator is None or operator.kind != "PAD" or len(operator.operands) != 2:
        return None
    source, amounts = operator.operands
    if source.type != "int8" or source.free_axes or amounts.data is None or amounts.shape != (4, 2):
        return None
    return None if amounts.data[[0, 3]].any() else amounts.data.astype(np.int32)


def _taps(operator: Operator, left: int, fold: Fold) -> range:
    """The folded pixels that a window covers, counted from the one where it would start unpadded."""
    across = window_of(operator)[1]
    last = across.stride * (fold.outputs - 1) + across.size - 1 - left
    return range(-left // fold.inputs, last // fold.inputs + 1)


def _best_fold(operator: Operator, source: Tensor, left: int) -> Fold:
    _, _, width, channels = source.shape
    _, _, output_width, outputs = operator.outputs[0].shape
    stride = window_of(operator)[1].stride

    def work(fold: Fold) -> float:
        read = READ_LANES * -(-fold.inputs * channels // READ_LANES)
        written = WRITTEN_LANES * -(-fold.outputs * outputs // WRITTEN_LANES)
        return len(_taps(operator, left, fold)) * (read + TAP_OVERHEAD) * written / fold.outputs

    # Folded outputs multiply the weights, so they only serve to fill a step.
    most_written = min(max(WRITTEN_LANES // outputs, 1), MOST_PIXELS)
    folds = [
        Fold(read, written)
        for written in range(1, most_written + 1)
        for read in range(1, stride * written + 1)
        if not (output_width % written or width % read or stride * written % read)
    ]
    return min(folds, key=work)


def _as_convolution(operator: Operator) -> NDArray[Any]:
    """The weights as outputs × height × width × inputs."""
    weights = weights_of(operator).values
    if operator.kind == "CONV_2D":
        return weights
    outputs, channels = np.arange(weights.shape[-1]), data_of(operator).shape[-1]
    full = np.zeros((len(outputs), *weights.shape[1:3], channels), weights.dtype)
    full[outputs, :, :, outputs * channels // len(outputs)] = np.moveaxis(weights[0], -1, 0)
    return full


def _spread_weights(operator: Operator, left: int, fold: Fold) -> NDArray[Any]:
    weights, taps = _as_convolution(operator), _taps(operator, left, fold)
    outputs, height, width, channels = weights.shape
    stride = window_of(operator)[1].stride
    spread = np.zeros((fold.outputs, outputs, height, len(taps) * fold.inputs, channels), weights.dtype)
    for pixel in range(fold.outputs):
        start = stride * pixel - left - taps.start * fold.inputs
        spread[pixel, :, :, start : start + width] = weights
    return spread.reshape(fold.outputs * outputs, height, len(taps), fold.inputs * channels)


def _per_pixel(tensor: Tensor, values: NDArray[Any], pixels: int) -> Tensor:
    """A layer's weights or bias, with its channels' scales repeated for each folded pixel."""
    assert tensor.quantization is not None
    scale = tensor.quantization.scale
    scale = np.tile(scale, pixels) if scale.size > 1 else scale
    return replace(constant(values), quantization=Quantization(scale, np.zeros(scale.size, np.int64)))


def _in_shape(tensor: Tensor, height: int, width: int, channels: int) -> Tensor:
    shape = (tensor.shape[0], height, width, channels)
    signature = tensor.shape_signature and (tensor.shape_signature[0], *shape[1:])
    return replace(tensor, name="", shape=shape, shape_signature=signature)


def _folded_tensor(tensor: Tensor, pixels: int) -> Tensor:
    _, height, width, channels = tensor.shape
    return tensor if pixels == 1 else _in_shape(tensor, height, width // pixels, channels * pixels)


def _reshaping(source: Tensor, target: Tensor) -> list[Operator]:
    shape = constant(np.array([-1, *target.shape[1:]], np.int32))  # an application may resize the batch
    return [] if source is target else [Operator("RESHAPE", (source, shape), (target,))]


def _padding(source: Tensor, amounts: Padding) -> Operator:
    _, height, width, channels = (source.shape + amounts.sum(1)).tolist()
    padded = _in_shape(source, height, width, channels)
    return Operator("PAD", (source, constant(amounts)), (padded,), version=ROWS["PAD"].versions["int8"])


def _folded_layer(operator: Operator, source: Tensor, padding: Padding, fold: Fold) -> list[Operator]:
    """`source` is the layer's input before any padding. XNNPACK merges the new PAD into the convolution."""
    row_stride, stride = (axis.stride for axis in window_of(operator))
    left, stride = int(padding[2, 0]), stride * fold.outputs // fold.inputs
    inlet, outlet = _folded_tensor(source, fold.inputs), _folded_tensor(operator.outputs[0], fold.outputs)
    operators, taps = _reshaping(source, inlet), _taps(operator, left, fold)
    padding = padding.copy()
    padding[2] = -taps.start, max((outlet.shape[2] - 1) * stride + taps.stop - inlet.shape[2], 0)
    if padding.any():
        operators.append(_padding(inlet, padding))
        inlet = operators[-1].outputs[0]
    weights = _per_pixel(weights_of(operator), _spread_weights(operator, left, fold), fold.outputs)
    bias = operator.input(ROWS[operator.kind].bias)
    bias = bias and _per_pixel(bias, np.tile(bias.values.reshape(-1), fold.outputs), fold.outputs)
    options = {
        "Padding": tflite.Padding.VALID,
        "StrideH": row_stride,
        "StrideW": stride,
        "FusedActivationFunction": fused_activation(operator),
    }
    version = ROWS["CONV_2D"].versions["int8/int8"]
    layer = Operator(
        "CONV_2D", (inlet, weights, bias), (outlet,), "Conv2DOptions", options, version, operator.name
    )
    return [*operators, layer, *_reshaping(outlet, operator.outputs[0])]


def _layer_changes(graph: Graph, operator: Operator) -> dict[Operator, list[Operator]]:
    source = data_of(operator)
    padding = np.array(padding_of(operator, source), np.int32)
    pad, absorbed = graph.producers.get(source), {}
    if pad and graph.sole_consumer(source) and (amounts := _spatial_padding(pad)) is not None:
        source, padding, absorbed = pad.operands[0], padding + amounts, {pad: list[Operator]()}
    fold = _best_fold(operator, source, int(padding[2, 0]))
    if fold == Fold(1, 1):
        return {}
    return absorbed | {operator: _folded_layer(operator, source, padding, fold)}


def _padding_by_rows(pad: Operator, amounts: Padding) -> list[Operator]:
    """XNNPACK copies one pixel at a call, so a whole row is made one long line of single values."""
    source, (_, height, width, channels) = pad.operands[0], pad.operands[0].shape
    rows = _in_shape(source, 1, height, width * channels)
    wider = _padding(rows, np.array([[0, 0], [0, 0], amounts[1], amounts[2] * channels], np.int32))
    return [
        *_reshaping(source, rows),
        replace(wider, name=pad.name),
        *_reshaping(*wider.outputs, *pad.outputs),
    ]


def with_pixels_folded(graph: Graph, fold: str) -> Graph:
    if fold not in FOLDED_KINDS:
        return graph
    changes: dict[Operator, list[Operator]] = {}
    for operator in graph.operators:
        if operator.kind in FOLDED_KINDS[fold] and _is_thin(operator) and _is_int8(operator):
            changes |= _layer_changes(graph, operator)
        elif (amounts := _spatial_padding(operator)) is not None:
            reader = graph.sole_consumer(operator.outputs[0])
            if reader is None or reader.kind not in CONVOLUTIONS:  # those merge it
                changes[operator] = _padding_by_rows(operator, amounts)
    return graph.with_operators(new for old in graph.operators for new in changes.get(old, [old]))
