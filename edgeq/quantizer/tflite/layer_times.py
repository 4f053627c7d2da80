"""How much longer each integer layer would take in float, timed on this device."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from edgeq.formats.tflite.graph import Graph, Model, Operator
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.graph.operators import row_of
from edgeq.quantizer.tflite.graph.restore import conversion
from edgeq.quantizer.tflite.graph.subgraphs import Signatures
from edgeq.runtime.interpreter import ModelRefused, Session
from edgeq.runtime.isolate import isolated
from edgeq.runtime.timing import least_seconds

CALLS = 5


def _alone(operators: list[Operator]) -> bytes:
    made = {tensor for operator in operators for tensor in operator.outputs}
    inputs = {
        t: None for operator in operators for t in operator.operands if t.data is None and t not in made
    }
    return serialise(Model((Graph(tuple(operators), tuple(inputs), operators[-1].outputs),)))


def _milliseconds(operators: list[Operator]) -> float:
    session = Session(_alone(operators))
    session.invoke([np.zeros(port.shape, port.dtype) for port in session.inputs])
    return 1000 * least_seconds(session.interpreter.invoke, CALLS)


def _extra_ms(plain: Operator, integer: Operator) -> float:
    """With half of the conversion of its output, as raised layers often lie side by side."""
    output = integer.outputs[0]
    converting = 0.0
    if output.type != "float32":
        converting = _milliseconds([conversion(replace(output, type="float32", quantization=None), output)])
    return max(_milliseconds([plain]) - _milliseconds([integer]), 0) + converting


def extra_float_ms(builder: ModelBuilder, recipe: Recipe, names: Iterable[str]) -> dict[str, float]:
    plain = {operator.name: operator for operator in builder.graph.operators}
    unfolded = replace(recipe, fold=None)  # so that each layer has the shapes of its float twin
    integer = {operator.name: operator for operator in Signatures(builder.draft(unfolded)).joined.operators}
    fixed = [name for name in names if name in integer and row_of(plain[name])]
    fixed = [name for name in fixed if not any(tensor.free_axes for tensor in plain[name].operands)]
    work = {name: partial(_extra_ms, plain[name], integer[name]) for name in fixed}
    try:
        return isolated(lambda: {name: measure() for name, measure in work.items()})
    except ModelRefused:
        return {}
