"""What becomes of each tensor: the precision's defaults, then the recipe's rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.checkpoint.packed import packed_bytes
from edgeq.formats.checkpoint.tensor import PIECE_VALUES, Checkpoint, StoredTensor, array_tensor
from edgeq.kernels.scheme import LEVEL_METHODS, Scheme
from edgeq.kernels.tensors import Choice, dequantize, quantize
from edgeq.quantizer.checkpoint.errors import error_of
from edgeq.quantizer.layer import Layer, Plan
from edgeq.quantizer.recipe import RecipeFile, read_recipe
from edgeq.quantizer.steps import Step, by_value, within

WEIGHTS_OF = {"fp16": "float16", "int16": "int16", "int4": "int4", "mixed4_8": "int4"}  # else int8
WIDER = {"int4": "int8", "mixed4_8": "int8", "mixed8_16": "float16"}
FEW_BIT_METHODS = {"fast": "nearest", "normal": "mse", "best": "learned"}
# The share of bytes that may go on widening the tensors that gain most for them.
SPARE_SHARE = {"int4": 0.01, "mixed4_8": 0.1, "mixed8_16": 0.1}
FEWEST_VALUES = 256  # a smaller tensor's description would take more than packing saves
LARGEST_FLOAT16 = 65504.0
UNCHANGED = Layer("float32")


def choice_of(layer: Layer) -> Choice:
    if not layer.has_integer_weights:
        return "float16" if layer.weights == "float16" else None
    return Scheme(
        int(layer.weights.removeprefix("int")),
        symmetric=layer.scheme == "symmetric",
        granularity=layer.granularity,
        group_size=layer.group_size,
        method="linear" if layer.method == "nearest" else layer.method,
        short_scales=layer.granularity in ("group", "block"),
    )


def choices_of(plan: Plan) -> dict[str, Choice]:
    return {name: choice_of(layer) for name, layer in plan.items()}


def _reach(tensor: StoredTensor) -> float:
    return float(np.max([np.abs(tensor.floats(*piece)).max() for piece in tensor.pieces()], initial=0))


def _stored_bytes(tensor: StoredTensor, layer: Layer) -> int:
    choice = choice_of(layer)
    if isinstance(choice, Scheme):
        return replace(tensor, scheme=choice).stored_bytes
    return replace(tensor, type=choice or tensor.type, scheme=None).stored_bytes


def _noise(tensor: StoredTensor, layer: Layer) -> float:
    """The relative squared error of plain rounding, on the tensor's first rows."""
    scheme = choice_of(replace(layer, method="nearest"))
    if not isinstance(scheme, Scheme):
        return 0.0
    rows, columns = scheme.matrix_shape(tensor.shape)
    values = tensor.floats(0, min(max(PIECE_VALUES // columns, 1), rows) * columns).reshape(-1, columns)
    return error_of(values, dequantize(quantize(values, scheme))).relative ** 2


@dataclass(frozen=True)
class TensorPlanner:
    source: Checkpoint
    recipe: RecipeFile
    effort: str
    max_bytes: int | None = None
    strict: bool = False
    _reaches: dict[str, float] = field(default_factory=dict)

    def plan(self, precision: str) -> Plan:
        floats = [name for name, tensor in self.source.tensors.items() if tensor.is_float and tensor.size]
        self.recipe.require_matches(dict.fromkeys(floats))
        plan = {name: self._layer(name, WEIGHTS_OF.get(precision, "int8")) for name in floats}
        if precision in WIDER and not self.strict:
            size = packed_bytes(self.source, choices_of(plan))
            spare = size * SPARE_SHARE[precision]
            if self.max_bytes is not None:
                room = self.max_bytes - size - 256  # a second scheme lengthens the description
                spare = min(spare, room) if precision == "int4" else room
            plan |= self._widened(plan, WIDER[precision], spare)
        return plan

    def _layer(self, name: str, weights: str) -> Layer:
        tensor, rules = self.source.tensors[name], self.recipe.layer_settings(name)
        # Biases and norms are a sliver of the bytes and sensitive, so a wildcard passes them by.
        named = any("weights" in rule.settings and rule.is_exactly(name) for rule in self.recipe.rules)
        weights = rules.get("weights", weights)
        is_small = len(tensor.shape) < 2 or tensor.size < FEWEST_VALUES
        if weights == "float32" or (is_small and weights != "float16" and not named):
            return UNCHANGED
        if name not in self._reaches:
            self._reaches[name] = _reach(tensor)
        if not self._reaches[name] < np.inf:
            return replace(UNCHANGED, why="it holds NaN or infinity")
        if weights == "float16":
            fits = self._reaches[name] <= LARGEST_FLOAT16
            return Layer(weights) if fits else replace(UNCHANGED, why="it is too large for float16")
        few_bits = int(weights.removeprefix("int")) < 8
        method = rules.get("method", FEW_BIT_METHODS[self.effort] if few_bits else "nearest")
        if method == "gptq":
            raise InputError("gptq needs a graph to run samples through. Use method: learned for weights.")
        granularity = rules.get("granularity", "auto")
        if granularity == "auto":
            granularity = "group" if few_bits else "channel" if len(tensor.shape) > 1 else "tensor"
        scheme = rules.get("scheme", "asymmetric" if few_bits else "symmetric")
        return Layer(
            weights,
            granularity=granularity,
            group_size=rules.get("group_size", UNCHANGED.group_size),
            method=method,
            scheme="symmetric" if method in LEVEL_METHODS else scheme,
        )

    def _widened(self, plan: Plan, weights: str, spare_bytes: float) -> Plan:
        steps = []
        for name, layer in plan.items():
            if layer.has_integer_weights and (wide := self._layer(name, weights)).weights != layer.weights:
                tensor = self.source.tensors[name]
                cost = max(_stored_bytes(tensor, wide) - _stored_bytes(tensor, layer), 1)
                if cost <= spare_bytes:
                    steps.append(Step(name, "weights", weights, _noise(tensor, layer), cost))
        chosen = within(by_value(steps), spare_bytes)
        why = "it gains most for its bytes"
        return {step.layer: replace(self._layer(step.layer, weights), why=why) for step in chosen}


def recipe_plan(path: Path | str) -> Callable[[Mapping[str, NDArray[Any]]], dict[str, Choice]]:
    """A plan for `edgeq.kernels.quantize_tensors` that decides as `edgeq quantize --recipe` does."""
    recipe = read_recipe(Path(path), weights_only=True)

    def plan(arrays: Mapping[str, NDArray[Any]]) -> dict[str, Choice]:
        tensors = {name: array_tensor(array, name, "tensors") for name, array in sorted(arrays.items())}
        planner = TensorPlanner(
            Checkpoint("arrays", tensors, ()), recipe, recipe.settings.get("effort", "normal")
        )
        return choices_of(planner.plan(recipe.settings.get("precision", "int8")))

    return plan
