"""What was measured for one variant on this device."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from edgeq.notes import Note
from edgeq.records import record_from_json, record_to_json

FLOAT = "float"  # the variant that is the source itself; a quantized source's rung is named for what it holds
PRECISIONS = ("fp16", "dynamic", "int8", "int16", "int4", "mixed4_8", "mixed8_16")
NEEDS_SAMPLES = ("int8", "int16", "mixed4_8", "mixed8_16")
FOR_SPEED = ("dynamic", "int8", "mixed8_16")  # the others are for size, or for an accelerator
MADE_UP = "made-up inputs"  # a basis of quality that proves little, and is marked wherever it is shown
WORST_DIVERGENCE = 1e6
CLEARLY_FASTER = 0.97  # a smaller gap may be noise
CLEARLY_WORSE = 0.02  # a smaller gap between two qualities may be noise
KEPT_INPUTS = "kept inputs"  # a `worst_condition`

# A rule of thumb. EfficientNet-Lite0's int8 diverges by 0.005 to 0.03 and keeps 0.99; its int4, by over 0.1.
# A detector's divergence is itself the mAP that it should lose. The other metrics are steady as they are.
LOSS_PER_DIVERGENCE = {"accuracy": 0.2, "map": 1.0}
RULE_ERROR_SHARE, LEAST_RULE_ERROR = 0.5, 0.002  # how far that rule is off: of the loss, and on top
FEWEST_SAMPLES = 8  # on fewer, the divergence is luck too
FEW_SCENES = 8
STANDARD_ERRORS = 1.96  # to the end of a 95% interval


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
    # What else was seen while it was judged. No card keeps them, and their texts lack a subject.
    remarks: tuple[Note, ...] = field(default=(), compare=False)

    @property
    def worst(self) -> float:
        """What the floor applies to."""
        return self.value if self.shifted is None else min(self.value, self.shifted)

    @property
    def estimate(self) -> float | None:
        """The measured quality and the one that the divergence foretells, each weighted by its sureness.

        It stays within the interval, and is rounded as it is shown. None where the samples prove nothing.
        """
        if self.divergence == 0 and self.low == 1:
            return 1.0
        scenes = self.scenes or self.samples
        # A few scenes may give an interval from 0 too. Their altered copies then have to do.
        told_nothing = self.low == 0 and (scenes >= FEW_SCENES or self.shifted is None)
        if self.basis == MADE_UP or self.samples < FEWEST_SAMPLES or told_nothing:
            return None
        # Before cards named their metric, only classifiers were judged on labels.
        metric = self.metric or ("accuracy" if self.basis == "labels" else "")
        if metric not in LOSS_PER_DIVERGENCE:
            return rounded_down(self.value)
        # The margin stops growing, or one camera could prove no rung. The device goes on checking.
        margin = 1 + 1 / math.sqrt(max(scenes, FEW_SCENES))
        loss = min(1.0, LOSS_PER_DIVERGENCE[metric] * self.divergence * margin)
        # A rule that lands outside the interval does not suit this model.
        outside = max(0.0, 1 - loss - self.high, self.low - (1 - loss))
        rule_error = RULE_ERROR_SHARE * loss + LEAST_RULE_ERROR + outside
        measured_error = max(self.value - self.low, self.high - self.value) / STANDARD_ERRORS
        measured_weight = rule_error**2 / (rule_error**2 + measured_error**2)
        combined = measured_weight * self.value + (1 - measured_weight) * (1 - loss)
        return rounded_down(min(max(combined, self.low), self.high))

    def card_fields(self) -> dict[str, Any]:
        """Its figures, by the names that a card has for them."""
        return {
            "quality": self.value,
            "quality_low": self.low,
            "quality_high": self.high,
            "quality_basis": self.basis,
            "samples": self.samples,
            "divergence": self.divergence,
            "metric": self.metric,
            "scenes": self.scenes,
            "shifted_quality": self.shifted,
            "worst_condition": self.worst_condition,
        }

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
    divergence: float  # from the source's outputs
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
    estimated_quality: float | None = None  # what the choice rests on; worked out anew from the figures above
    unknown: dict[str, object] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "variant", self.variant or self.name)
        estimate = 1.0 if self.variant == FLOAT else self.judged.estimate
        object.__setattr__(self, "estimated_quality", estimate)

    @property
    def judged(self) -> Quality:
        return Quality(
            self.quality,
            self.quality_low,
            self.quality_high,
            self.quality_basis,
            self.samples,
            self.divergence,
            self.metric,
            self.scenes,
            self.shifted_quality,
            self.worst_condition,
        )

    @property
    def deciding_quality(self) -> float:
        """What ranks a rung. With no estimate it holds no target, but a pressure may still call for it."""
        return rounded_down(self.quality) if self.estimated_quality is None else self.estimated_quality

    @property
    def deciding_text(self) -> str:
        is_unproven = self.estimated_quality is None and self.quality_basis != MADE_UP
        return quality_text(self.deciding_quality, self.quality_basis) + (", unproven" if is_unproven else "")

    @property
    def worst_quality(self) -> float:
        """What the floor applies to."""
        return self.quality if self.shifted_quality is None else min(self.quality, self.shifted_quality)

    @property
    def estimate_text(self) -> str:
        return "unproven" if self.estimated_quality is None else f"{self.estimated_quality:.3f}"

    @property
    def shifted_text(self) -> str | None:
        """With its condition, where that is clearly worse than the samples as they are."""
        if self.shifted_quality is None:
            return None
        figure = f"{rounded_down(self.shifted_quality):.3f}"
        is_named = self.worst_condition and self.shifted_quality < self.quality - CLEARLY_WORSE
        return f"{figure} ({self.worst_condition})" if is_named else figure

    @property
    def evidence_text(self) -> str:
        basis = "samples" if self.quality_basis == "agreement" else self.quality_basis
        basis = basis.removesuffix("s") if self.samples == 1 else basis
        scenes = f", {self.scenes} scene{'' if self.scenes == 1 else 's'}" if self.scenes else ""
        return f"{self.samples} {basis}{scenes}"

    def gains_on(self, source: Card) -> bool:
        """Whether it is smaller or faster. A latency within the noise of measuring is no gain."""
        if self.latency_ms is None or source.latency_ms is None:
            return True
        return self.bytes < source.bytes or self.latency_ms < CLEARLY_FASTER * source.latency_ms

    def with_quality(self, quality: Quality) -> Card:
        return replace(self, **quality.card_fields())

    def to_json(self) -> dict[str, object]:
        return record_to_json(self)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Card:
        return record_from_json(cls, document)


def rounded_down(quality: float) -> float:
    """To the three places that are shown, so that a figure under a limit is never printed as reaching it."""
    return math.floor(round(quality * 1000, 6)) / 1000


def quality_text(quality: float, basis: str | None) -> str:
    return f"{quality:.3f} on {MADE_UP}" if basis == MADE_UP else f"{quality:.3f}"
