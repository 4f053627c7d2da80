"""What was measured for one variant on this device."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from edgeq.records import record_from_json, record_to_json

FLOAT = "float"  # the variant that is the source itself; a quantized source's rung is named for what it holds
PRECISIONS = ("fp16", "dynamic", "int8", "int16", "int4", "mixed4_8", "mixed8_16")
NEEDS_SAMPLES = ("int8", "int16", "mixed4_8", "mixed8_16")
MADE_UP = "made-up inputs"  # a basis of quality that proves little, and is marked wherever it is shown
WORST_DIVERGENCE = 1e6
CLEARLY_FASTER = 0.97  # a smaller gap may be noise


@dataclass(frozen=True)
class Quality:
    value: float
    low: float
    high: float
    basis: str
    samples: int
    divergence: float
    metric: str | None = None
    scenes: int | None = None
    shifted: float | None = None  # the worst under altered light or level
    worst_condition: str | None = None

    @property
    def worst(self) -> float:
        """What the floor applies to."""
        return self.value if self.shifted is None else min(self.value, self.shifted)

    @classmethod
    def none(cls) -> Quality:
        return cls(0.0, 0.0, 0.0, "", 0, WORST_DIVERGENCE)


@dataclass(frozen=True)
class Card:
    """A figure that was not measured is None, never 0."""

    name: str
    precision: str
    bytes: int
    quality: float
    quality_low: float  # the 95% interval
    quality_high: float
    quality_basis: str  # "labels", "agreement" or MADE_UP
    samples: int
    divergence: float  # from the source's outputs; ranks rungs whose intervals overlap
    latency_ms: float | None = None  # the median
    latency_p95_ms: float | None = None
    cpu_ms: float | None = None
    peak_memory_bytes: int | None = None
    energy_mj: float | None = None
    backend: str = "xnnpack"
    threads: int = 1
    delegated_share: float | None = None
    doubt: str | None = None  # why the timings are to be taken again: "busy" or "throttled"
    variant: str = ""  # the file that this rung runs: 'int8' and 'int8@gpu' are two rungs of one variant
    metric: str | None = None  # what quality is a share of; None on a card from before tasks were told apart
    scenes: int | None = None  # among its samples; None on a card from before scenes were counted
    shifted_quality: float | None = None  # the worst under altered light or level
    worst_condition: str | None = None  # where `shifted_quality` was measured, such as "dim light"
    unknown: dict[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "variant", self.variant or self.name)

    @property
    def worst_quality(self) -> float:
        """What the floor applies to."""
        return self.quality if self.shifted_quality is None else min(self.quality, self.shifted_quality)

    def gains_on(self, source: Card) -> bool:
        """Whether it is smaller or faster. A latency within the noise of measuring is no gain."""
        if self.latency_ms is None or source.latency_ms is None:
            return True
        return self.bytes < source.bytes or self.latency_ms < CLEARLY_FASTER * source.latency_ms

    def with_quality(self, quality: Quality) -> Card:
        return replace(
            self,
            quality=quality.value,
            quality_low=quality.low,
            quality_high=quality.high,
            quality_basis=quality.basis,
            samples=quality.samples,
            divergence=quality.divergence,
            metric=quality.metric,
            scenes=quality.scenes,
            shifted_quality=quality.shifted,
            worst_condition=quality.worst_condition,
        )

    def to_json(self) -> dict[str, Any]:
        return record_to_json(self)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Card:
        return record_from_json(cls, document)


def quality_text(quality: float, basis: str | None) -> str:
    return f"{quality:.3f} on {MADE_UP}" if basis == MADE_UP else f"{quality:.3f}"
