"""What a variant is to be."""

from __future__ import annotations

from dataclasses import dataclass, field

from edgeq.card import FLOAT


@dataclass(frozen=True)
class Spec:
    precision: str = FLOAT
    strict: bool = False  # no layer is raised or left float, for accelerators that take int8 only
    scale: float = 1.0  # the inner resolution, as a share of the input's
    source: str | None = None  # a smaller model that stands in for the main one
    unknown: dict[str, object] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        """For people, and as a key in the store. Nothing reads a spec back from it."""
        parts = self.source, self.precision, self.strict and "strict", self.scale != 1 and f"x{self.scale:g}"
        return "-".join(part for part in parts if part)


SOURCE_SPEC, STRICT_INT8 = Spec(), Spec("int8", strict=True)
SCALED_INT8 = Spec("int8", scale=0.85)
RAISED_INT8 = Spec("mixed8_16")  # int8, with layers raised towards the target quality
