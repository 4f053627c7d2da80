"""ResNet-18 (He et al. 2015) from timm's weights, as TFLite and as ONNX, with no framework installed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edgeq.formats.tflite.builder import ACTIVATIONS, GraphBuilder
from edgeq.formats.tflite.graph import Tensor
from edgeq.formats.tflite.writer import serialise

Weights = Mapping[str, np.ndarray]

NORM_EPSILON = 1e-5
VALID_PADDING = 1


class TFLiteLayers:
    """PyTorch pads both sides alike, which TFLite's SAME does only at a stride of 1."""

    def __init__(self) -> None:
        self.net = GraphBuilder()

    def _window(
        self, kind: str, table: str, inputs: list, size: int, channels: int, **options: Any
    ) -> Tensor:
        x, *constants = inputs
        side, pad = -(-x.shape[1] // options["StrideW"]), size // 2
        if options["StrideW"] > 1 and pad:
            widths, padded = np.int32([[0, 0], [pad, pad], [pad, pad], [0, 0]]), x.shape[1] + 2 * pad
            x = self.net.add("PAD", [x, widths], (1, padded, padded, x.shape[3]), "PadOptions")
            options["Padding"] = VALID_PADDING
        return self.net.add(kind, [x, *constants], (1, side, side, channels), table, **options)

    def conv(self, x: Tensor, kernel: np.ndarray, bias: np.ndarray, stride: int, relu: bool) -> Tensor:
        inputs = [x, np.ascontiguousarray(kernel.transpose(0, 2, 3, 1)), bias]
        options = {"StrideW": stride, "StrideH": stride}
        options["FusedActivationFunction"] = ACTIVATIONS["relu" if relu else None]
        return self._window("CONV_2D", "Conv2DOptions", inputs, kernel.shape[-1], len(bias), **options)

    def max_pool(self, x: Tensor) -> Tensor:
        options = {"StrideW": 2, "StrideH": 2, "FilterWidth": 3, "FilterHeight": 3}
        return self._window("MAX_POOL_2D", "Pool2DOptions", [x], 3, x.shape[3], **options)

    def add_and_relu(self, x: Tensor, y: Tensor) -> Tensor:
        return self.net.add("ADD", [x, y], x.shape, "AddOptions", FusedActivationFunction=ACTIVATIONS["relu"])

    def classifier(self, x: Tensor, matrix: np.ndarray, bias: np.ndarray) -> Tensor:
        return self.net.dense(self.net.global_mean(x), matrix, bias)


class OnnxLayers:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _node(self, kind: str, inputs: list[str], *arrays: np.ndarray, **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        constants = [numpy_helper.from_array(array, f"{name}.{n}") for n, array in enumerate(arrays)]
        self.constants += constants
        inputs = [*inputs, *(constant.name for constant in constants)]
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def conv(self, x: str, kernel: np.ndarray, bias: np.ndarray, stride: int, relu: bool) -> str:
        x = self._node("Conv", [x], kernel, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        return self._node("Relu", [x]) if relu else x

    def max_pool(self, x: str) -> str:
        return self._node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def add_and_relu(self, x: str, y: str) -> str:
        return self._node("Relu", [self._node("Add", [x, y])])

    def classifier(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        pooled = self._node("Flatten", [self._node("GlobalAveragePool", [x])])
        return self._node("Gemm", [pooled], matrix, bias, transB=1)


def _folded(weights: Weights, conv: str, norm: str) -> tuple[np.ndarray, np.ndarray]:
    """A convolution's kernel and bias, with the batch norm that follows it."""
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + NORM_EPSILON)
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return weights[f"{conv}.weight"] * gain[:, None, None, None], bias


def _logits(layers: Any, image: Any, weights: Weights) -> Any:
    x = layers.max_pool(layers.conv(image, *_folded(weights, "conv1", "bn1"), stride=2, relu=True))
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = layers.conv(x, *_folded(weights, f"{block}.conv1", f"{block}.bn1"), stride, relu=True)
        y = layers.conv(y, *_folded(weights, f"{block}.conv2", f"{block}.bn2"), stride=1, relu=False)
        if stride == 2:
            shortcut = _folded(weights, f"{block}.downsample.0", f"{block}.downsample.1")
            x = layers.conv(x, *shortcut, stride, relu=False)
        x = layers.add_and_relu(x, y)
    return layers.classifier(x, weights["fc.weight"], weights["fc.bias"])


def as_tflite(weights: Weights, side: int) -> bytes:
    layers = TFLiteLayers()
    logits = _logits(layers, layers.net.input("image", (1, side, side, 3)), weights)
    return serialise(layers.net.model(logits=logits), keep_names=True)


def as_onnx(weights: Weights, side: int) -> bytes:
    layers = OnnxLayers()
    logits = _logits(layers, "image", weights)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, side, side))
    output = helper.make_tensor_value_info(logits, TensorProto.FLOAT, (1, len(weights["fc.bias"])))
    graph = helper.make_graph(layers.nodes, "resnet18", [image], [output], layers.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()
