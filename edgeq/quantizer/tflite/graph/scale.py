"""A smaller inner resolution: resize just inside the input, run the convolutions smaller, and give back
outputs of the source's shape."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import tflite

from edgeq.errors import TargetError
from edgeq.formats.tflite.graph import Graph, Operator, Tensor, constant
from edgeq.kernels.weights import WindowAxis
from edgeq.quantizer.inner_size import Size, inner_size
from edgeq.quantizer.tflite.graph.operators import row_of
from edgeq.quantizer.tflite.graph.weights import window_of

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
PADS = ("PAD", "PADV2", "MIRROR_PAD")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
# These treat every position alike, where their output has their input's height and width.
POSITION_FREE = (
    *("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "CONCATENATION", "SPLIT", "SPLIT_V", "STRIDED_SLICE"),
    *(
        "RELU",
        "RELU6",
        "RELU_N1_TO_1",
        "LEAKY_RELU",
        "PRELU",
        "ELU",
        "HARD_SWISH",
        "GELU",
        "LOGISTIC",
        "TANH",
    ),
)
NO_OBJECT = -11.0  # a logit, for the cells of a detector's grid that the smaller picture does not reach


def _size(tensor: Tensor) -> Size:
    return tensor.shape[1], tensor.shape[2]


def _resized(tensor: Tensor, size: Size) -> Tensor:
    return replace(tensor, shape=(tensor.shape[0], *size, tensor.shape[3]), shape_signature=None)


def _resize(source: Tensor, target: Tensor, aligns_corners: bool) -> Operator:
    size = constant(np.array(_size(target), np.int32))
    options = {"AlignCorners" if aligns_corners else "HalfPixelCenters": True}
    name = f"{source.name[-60:]}#resize"
    return Operator("RESIZE_BILINEAR", (source, size), (target,), "ResizeBilinearOptions", options, 3, name)


def _pad(source: Tensor, target: Tensor) -> Operator:
    missing = [(0, full - small) for full, small in zip(target.shape, source.shape, strict=True)]
    widths = constant(np.array(missing, np.int32))
    value = constant(np.array(NO_OBJECT, np.float32))
    return Operator("PADV2", (source, widths, value), (target,), name=f"{source.name[-60:]}#pad")


def _windowed_size(operator: Operator, size: Size) -> Size:
    options = operator.options
    if operator.kind in POOLS:
        sizes = options.get("FilterHeight", 1), options.get("FilterWidth", 1)
        window = tuple(map(WindowAxis, sizes, (options.get("StrideH", 1), options.get("StrideW", 1))))
    else:
        window = window_of(operator)
    is_same = options.get("Padding", tflite.Padding.SAME) == tflite.Padding.SAME
    height, width = (
        -(-(side if is_same else side - axis.span + 1) // axis.stride)
        for side, axis in zip(size, window, strict=True)
    )
    return height, width


class _Scaler:
    def __init__(self, graph: Graph, picture: Tensor, size: Size, pads: bool) -> None:
        self.operators: list[Operator] = []
        # As the model's own resizing does, or its output would be shifted against the picture.
        self._resize = partial(
            _resize, aligns_corners=any(op.options.get("AlignCorners") for op in graph.operators)
        )
        self._graph, self._picture, self._restore = graph, picture, _pad if pads else self._resize
        self._smaller = {picture: _resized(picture, size)}
        self._sizes = {_size(picture): size}
        self._whole = {picture}  # those that exist at the source's size as well
        self._has_begun = False

    def add(self, operator: Operator) -> None:
        if self._picture in operator.operands and not self._has_begun:
            self.operators.append(self._resize(self._picture, self._smaller[self._picture]))
            self._has_begun = True
        inputs = tuple(tensor and self._smaller.get(tensor, tensor) for tensor in operator.inputs)
        small = replace(operator, inputs=inputs)
        size = self._output_size(operator, small)
        if size and min(size) < 1:
            raise TargetError(f"'{operator.name}' would have nothing left to work on. Use a larger scale.")
        if size:
            outputs = tuple(_resized(tensor, size) for tensor in operator.outputs)
            self._smaller |= zip(operator.outputs, outputs, strict=True)
            self._sizes.setdefault(_size(operator.outputs[0]), size)
            if operator.kind in RESIZES:
                small = small.with_inputs({1: constant(np.array(size, np.int32))})
            self.operators.append(replace(small, outputs=outputs))
        elif self._takes_any_size(operator):
            self.operators.append(small)
        else:
            self.restore(operator.operands)
            self.operators.append(operator)

    def restore(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if tensor in self._smaller and tensor not in self._whole:
                self.operators.append(self._restore(self._smaller[tensor], tensor))
                self._whole.add(tensor)

    def _takes_any_size(self, operator: Operator) -> bool:
        axes = operator.operands[-1].data if operator.kind in ("MEAN", "REDUCE_MAX") else None
        return operator.kind in RESIZES or (axes is not None and {1, 2} <= set((axes % 4).flat))

    def _output_size(self, operator: Operator, small: Operator) -> Size | None:
        """None where the operator's output keeps the source's size."""
        outputs = operator.outputs
        if not outputs or any(len(tensor.shape) != 4 or tensor.type != "float32" for tensor in outputs):
            return None
        if operator.kind in RESIZES:
            is_free = outputs[0] not in self._graph.outputs and operator.operands[1].data is not None
            return self._sizes.get(_size(outputs[0])) if is_free else None
        sizes = {_size(self._smaller[t]) for t in operator.operands if t in self._smaller}
        if len(sizes) != 1:
            return None
        (size,) = sizes
        if operator.kind in (*CONVOLUTIONS, *POOLS) and row_of(operator):
            return _windowed_size(small, size) if _size(outputs[0]) != (1, 1) else None
        if operator.kind in PADS and operator.operands[1].data is not None:
            rows, columns = operator.operands[1].values.sum(1)[1:3].tolist()
            return size[0] + rows, size[1] + columns
        maps = [t for t in (*operator.operands, *outputs) if len(t.shape) > 1 and max(t.shape[-3:-1]) > 1]
        alike = all(len(t.shape) == 4 and _size(t) == _size(outputs[0]) for t in maps)
        all_scaled = all(tensor in self._smaller or tensor in outputs for tensor in maps)
        return size if operator.kind in POSITION_FREE and alike and all_scaled else None


def first_picture(graph: Graph) -> Tensor | None:
    """What the first convolution reads, before any padding."""
    first = next((op for op in graph.operators if op.kind in CONVOLUTIONS and row_of(op)), None)
    tensor = first.operands[0] if first else None
    while tensor and (before := graph.producers.get(tensor)) and before.kind in PADS:
        tensor = before.operands[0]
    return tensor if tensor and len(tensor.shape) == 4 and not tensor.free_axes else None


def scaled(graph: Graph, scale: float, has_boxes: bool) -> tuple[Graph, float]:
    """The graph, and the share of the input's side that it runs at.

    A detector sees the smaller picture in the corner of its grid, so its boxes must be enlarged afterwards.
    """
    if (picture := first_picture(graph)) is None:
        raise TargetError("it has no convolution on a picture of a fixed size. Leave --scale out.")
    sides = [op.outputs[0].shape[1] for op in graph.operators if op.kind in CONVOLUTIONS and row_of(op)]
    stride = round(picture.shape[1] / min((side for side in sides if side > 1), default=1))
    joins_sizes = has_boxes or any(operator.kind in RESIZES for operator in graph.operators)
    size = inner_size(_size(picture), scale, 2 ** round(np.log2(max(stride, 1))), joins_sizes)
    if has_boxes and size[0] * picture.shape[2] != size[1] * picture.shape[1]:
        raise TargetError("its height and width would not shrink alike. Try another scale.")
    scaler = _Scaler(graph, picture, size, pads=has_boxes)
    for operator in graph.operators:
        scaler.add(operator)
    scaler.restore(list(graph.outputs))
    return graph.with_operators(scaler.operators), size[0] / picture.shape[1]


def with_boxes_enlarged(graph: Graph, factor: float, position: int, axis: int) -> Graph:
    port = graph.outputs[position]
    last = graph.producers[port]
    if last.kind == "CUSTOM" and len(last.operands) == 3 and (anchors := last.operands[2]).data is not None:
        grid = anchors.quantization
        larger = (
            replace(anchors, quantization=replace(grid, scale=grid.scale * factor))
            if grid
            else replace(anchors, data=anchors.values * np.float32(factor))
        )
        return graph.with_operators(
            op.with_inputs({2: larger}) if op is last else op for op in graph.operators
        )
    if port.type != "float32":
        raise TargetError("its boxes leave as integers, which cannot be enlarged. Leave --scale out.")
    factors = np.where(np.arange(port.shape[axis]) < 4, factor, 1).astype(np.float32)
    small = replace(port, name="")
    operands = (small, constant(factors if axis == -1 else factors[:, None]))
    enlarge = Operator("MUL", operands, (port,), "MulOptions", name=f"{port.name[-60:]}#enlarge")
    return graph.with_operators((*graph.substituted({port: small}).operators, enlarge))
