"""Make small float graphs from arrays: for the runtime's self-test, the demo model and tests."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.tflite.graph import Graph, Model, Operator, Signature, Tensor, constant

ACTIVATIONS = {None: 0, "relu": 1, "relu6": 3}


class GraphBuilder:
    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._operators: list[Operator] = []

    def input(self, name: str, shape: tuple[int, ...], type: str = "float32") -> Tensor:
        self._inputs.append(Tensor(name, type, shape))
        return self._inputs[-1]

    def add(
        self,
        kind: str,
        inputs: list[Tensor | NDArray[Any] | None],
        shape: tuple[int, ...],
        table: str | None = None,
        **options: Any,
    ) -> Tensor:
        return self.add_many(kind, inputs, [shape], table, **options)[0]

    def add_many(
        self,
        kind: str,
        inputs: list[Tensor | NDArray[Any] | None],
        shapes: list[tuple[int, ...]],
        table: str | None = None,
        **options: Any,
    ) -> tuple[Tensor, ...]:
        name = f"{kind.lower()}_{len(self._operators)}"
        operands = tuple(constant(x) if isinstance(x, np.ndarray) else x for x in inputs)
        outputs = tuple(Tensor(f"{name}:{n}" if n else name, "float32", s) for n, s in enumerate(shapes))
        self._operators.append(Operator(kind, operands, outputs, table, options, name=name))
        return outputs

    def conv(
        self,
        x: Tensor,
        weights: NDArray[Any],
        bias: NDArray[Any],
        stride: int = 1,
        activation: str | None = None,
        depthwise: bool = False,
    ) -> Tensor:
        """With SAME padding. Weights are out × height × width × in, or 1 × height × width × out."""
        shape = (x.shape[0], -(-x.shape[1] // stride), -(-x.shape[2] // stride), len(bias))
        options = {"StrideW": stride, "StrideH": stride, "FusedActivationFunction": ACTIVATIONS[activation]}
        if not depthwise:
            return self.add("CONV_2D", [x, weights, bias], shape, "Conv2DOptions", **options)
        options["DepthMultiplier"] = len(bias) // x.shape[3]
        return self.add("DEPTHWISE_CONV_2D", [x, weights, bias], shape, "DepthwiseConv2DOptions", **options)

    def dense(
        self, x: Tensor, weights: NDArray[Any], bias: NDArray[Any] | None, activation: str | None = None
    ) -> Tensor:
        shape = (x.size // weights.shape[1], len(weights))
        fused = ACTIVATIONS[activation]
        return self.add(
            "FULLY_CONNECTED",
            [x, weights, bias],
            shape,
            "FullyConnectedOptions",
            FusedActivationFunction=fused,
        )

    def global_mean(self, x: Tensor) -> Tensor:
        return self.add("MEAN", [x, np.array([1, 2], np.int32)], (x.shape[0], x.shape[3]), "ReducerOptions")

    def softmax(self, x: Tensor) -> Tensor:
        return self.add("SOFTMAX", [x], x.shape, "SoftmaxOptions", Beta=1.0)

    def model(self, **outputs: Tensor) -> Model:
        named = {tensor: replace(tensor, name=name) for name, tensor in outputs.items()}
        graph = Graph(tuple(self._operators), tuple(self._inputs), tuple(named.values())).substituted(named)
        inputs = tuple((tensor.name, n) for n, tensor in enumerate(self._inputs))
        signature = Signature(
            "serving_default", 0, inputs, tuple((name, n) for n, name in enumerate(outputs))
        )
        return Model((graph,), (signature,))
