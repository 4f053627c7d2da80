"""What a variant is to be."""

from __future__ import annotations

from dataclasses import dataclass, field

from edgeq.card import FLOAT


@dataclass(frozen=True)
class Spec:
    precision: str = FLOAT
    strict: bool = False  # no layer is raised or left float, for accelerators that take int8 only
    unknown: dict[str, object] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        """For people, and as a key in the store. Nothing reads a spec back from it."""
        return f"{self.precision}-strict" if self.strict else self.precision


SOURCE_SPEC, STRICT_INT8 = Spec(), Spec("int8", strict=True)
