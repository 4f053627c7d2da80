"""How one layer is quantized."""

from __future__ import annotations

from dataclasses import dataclass, field

WEIGHT_BITS = {"int4": 4, "int8": 8, "float16": 16, "float32": 32}
ACTIVATION_BITS = {"int8": 8, "int16": 16}

CHOICES = {
    "weights": tuple(WEIGHT_BITS),
    "activations": ("int8", "int16", "dynamic", "float"),
    "granularity": ("auto", "tensor", "channel", "group"),
    "method": ("nearest", "mse", "gptq", "learned"),
    "calibrator": ("auto", "minmax", "moving_average", "percentile", "entropy", "mse"),
    "scheme": ("asymmetric", "symmetric"),
}


@dataclass(frozen=True)
class Layer:
    weights: str = "float32"
    activations: str = "float"
    granularity: str = "channel"
    group_size: int = 32
    method: str = "nearest"
    calibrator: str = "minmax"  # for the layer's output
    scheme: str = "asymmetric"  # for the layer's output; the runtime's weights are always symmetric
    why: str = field(default="", compare=False)

    @property
    def is_static(self) -> bool:
        return self.activations in ACTIVATION_BITS

    @property
    def has_integer_weights(self) -> bool:
        return self.weights.startswith("int")

    @property
    def is_compensated(self) -> bool:
        return self.method in ("gptq", "learned")

    @property
    def form(self) -> str:
        plain = f"{self.weights}/{self.activations}"
        return f"{plain}/{self.granularity}" if self.granularity in ("tensor", "group") else plain


FLOAT_LAYER = Layer()
Plan = dict[str, Layer]  # by operator name; an operator that is not in it stays as it is
