"""Which forms of each weighted operator this runtime really computes.

Some combinations load, run and return garbage, so each is tried on a tiny model and compared with
the float result. Answers are kept for each runtime version and CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Graph, Model, Operator, Tensor
from edgeq.formats.tflite.writer import serialise
from edgeq.kernels.calibrators import Range
from edgeq.kernels.layer_rounding import round_alone
from edgeq.kernels.weights import Rounded
from edgeq.quantizer.float_graph import plain_scheme
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.tflite.graph.operators import ROWS
from edgeq.quantizer.tflite.graph.weights import as_weights, with_constants
from edgeq.quantizer.tflite.lowering.grids import assign_grids
from edgeq.quantizer.tflite.lowering.lower import Lowering, lower
from edgeq.runtime.cpu_profile import StoredAnswers
from edgeq.runtime.interpreter import Session, runtime_version
from edgeq.runtime.outputs import agreement_db

PASS_DB = 27.0
CHANNELS = 64
POINTWISE = "POINTWISE_AS_DENSE"


def _tiny_model(kind: str, rng: np.random.Generator) -> Model:
    def weights(*shape: int) -> np.typing.NDArray[np.float32]:
        # Channels of unlike size show a runtime that reads only the first scale.
        sizes = np.linspace(0.1, 1, CHANNELS).reshape([-1] + [1] * (len(shape) - 1) * (shape[0] > 1))
        return (rng.standard_normal(shape) * sizes).astype(np.float32)

    net, bias, image = GraphBuilder(), weights(CHANNELS), (1, 5, 5, CHANNELS)
    if kind == "EMBEDDING_LOOKUP":
        y = net.add(kind, [net.input("x", (32,), "int32"), weights(CHANNELS, CHANNELS)], (32, CHANNELS))
    elif kind == "FULLY_CONNECTED":
        y = net.dense(net.input("x", (3, CHANNELS)), weights(CHANNELS, CHANNELS), bias)
    elif kind == "TRANSPOSE_CONV":
        operands = [np.array(image, np.int32), weights(CHANNELS, 3, 3, CHANNELS), net.input("x", image), bias]
        y = net.add(kind, [*operands], image, "TransposeConvOptions", StrideW=1, StrideH=1)  # type: ignore[list-item]
    elif kind == "DEPTHWISE_CONV_2D":
        y = net.conv(net.input("x", image), weights(1, 3, 3, CHANNELS), bias, depthwise=True)
    else:
        side = 1 if kind == POINTWISE else 3
        y = net.conv(net.input("x", image), weights(CHANNELS, side, side, CHANNELS), bias)
    return net.model(y=y)


def _rounded(graph: Graph, operator: Operator, layer: Layer) -> Rounded:
    return round_alone(as_weights(graph, operator), plain_scheme(layer), None, correct_bias=False)


def plainly_lowered(
    model: Model, layers: Sequence[Layer], range_of: Callable[[Tensor], Range], pointwise_as_dense: bool
) -> Session:
    """A made-up model, with one of `layers` for each of its operators."""
    graph = model.main
    plan = {operator.name: layer for operator, layer in zip(graph.operators, layers, strict=True)}
    rounded = {operator.name: _rounded(graph, operator, plan[operator.name]) for operator in graph.operators}
    wirings = assign_grids(graph, plan, lambda tensor, _: range_of(tensor))
    lowered = lower(graph, Lowering(plan, wirings, rounded, pointwise_as_dense))
    return Session(serialise(model.with_main(lowered)))


def _computes(kind: str, layer: Layer) -> bool:
    rng = np.random.default_rng(0)
    model = _tiny_model(kind, rng)
    (operator,), (inlet,) = model.main.operators, model.main.inputs
    snapped = with_constants(operator, _rounded(model.main, operator, layer).real(), None)
    values = (
        rng.integers(CHANNELS, size=inlet.shape) if inlet.type == "int32" else rng.uniform(-1, 2, inlet.shape)
    )
    inputs = [values.astype(inlet.type)]
    wanted = Session(serialise(model.with_main(model.main.with_operators([snapped])))).run(inputs)
    ranges = {inlet: (-1.0, 2.0), operator.outputs[0]: (float(wanted[0].min()), float(wanted[0].max()))}
    session = plainly_lowered(model, [layer], ranges.__getitem__, kind == POINTWISE)
    return bool(agreement_db(wanted, session.run(inputs)) >= PASS_DB)


class SelfTest:
    def __init__(self, cache_dir: str | None) -> None:
        self._stored = StoredAnswers(cache_dir, "selftest", runtime_version())

    def runs(self, kind: str, layer: Layer) -> bool:
        computes = partial(_computes, kind, replace(layer, method="nearest", group_size=32))
        return self._stored.answer(f"{kind} {layer.form}", computes) is True

    def every_form(self) -> dict[str, bool]:
        weighted = {kind: row for kind, row in ROWS.items() if row.weights is not None}
        return {
            f"{kind} {form}": self.runs(kind, Layer(*form.split("/")))  # type: ignore[arg-type]
            for kind, row in weighted.items()
            for form in (*row.versions, "int8/float")
        }
