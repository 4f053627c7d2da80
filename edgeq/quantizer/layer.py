"""How one layer is quantized."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

WEIGHT_BITS = {"int4": 4, "int8": 8, "float16": 16, "float32": 32}
ACTIVATION_BITS = {"int8": 8, "int16": 16}

CHOICES = {
    "weights": tuple(WEIGHT_BITS),
    "activations": ("int8", "int16", "dynamic", "float"),
    "granularity": ("auto", "tensor", "channel", "group"),
    "method": ("nearest", "mse", "gptq", "learned"),
    "calibrator": ("auto", "minmax", "moving_average", "percentile", "entropy", "mse", "peaks", "downstream"),
    "scheme": ("asymmetric", "symmetric"),
}

IN_A_CALL = "inside a loop or a branch, activations cannot be calibrated"


class Reason(str, Enum):
    """The reasons that the summary treats in a way of their own."""

    FLOOR = "raised to hold the quality floor"
    AFTER_WEIGHTS = "after the last weights, float costs little and keeps small values"
    BETWEEN_FLOATS = "it lies between float layers"

    def __str__(self) -> str:
        return self.value


Why = Reason | str


@dataclass(frozen=True)
class LayerInfo:
    """What the search and the summary need to know about a layer of any format."""

    operator: str | None
    weights: int = 0  # how many values
    channels: int = 0  # of its output, where it has weights
    constants: int = 0  # values in all of its constants
    is_table: bool = False  # it picks rows of its weights, and does no arithmetic
    is_quantizable: bool = True
    follows_inputs: bool = False  # it is integer only between integer layers, so a search passes it by


@dataclass(frozen=True)
class Layer:
    weights: str = "float32"
    activations: str = "float"
    granularity: str = "channel"
    group_size: int = 32
    method: str = "nearest"
    calibrator: str = "minmax"  # for the layer's output
    scheme: str = "asymmetric"  # for the layer's output; the runtime's weights are always symmetric
    why: Why = field(default="", compare=False)

    @property
    def is_static(self) -> bool:
        return self.activations in ACTIVATION_BITS

    @property
    def has_integer_weights(self) -> bool:
        return self.weights.startswith("int")

    @property
    def is_symmetric(self) -> bool:
        return self.scheme == "symmetric"

    @property
    def is_compensated(self) -> bool:
        return self.method in ("gptq", "learned")

    @property
    def form(self) -> str:
        plain = f"{self.weights}/{self.activations}"
        return f"{plain}/{self.granularity}" if self.granularity in ("tensor", "group") else plain


FLOAT_LAYER = Layer()
Plan = dict[str, Layer]  # by operator name; an operator that is not in it stays as it is
