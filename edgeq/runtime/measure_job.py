"""The request to find each variant's rungs, and its result. Free of NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgeq.runtime.backends import Backend


@dataclass(frozen=True)
class VariantToMeasure:
    path: Path
    agreement_db: float | None  # with the source, when it was first measured
    accelerators: tuple[Backend, ...]


@dataclass(frozen=True)
class RungFigures:
    """Named as a card's fields."""

    latency_ms: float
    latency_p95_ms: float
    cpu_ms: float
    backend: str
    threads: int
    peak_memory_bytes: int | None
    delegated_share: float | None
    energy_mj: float | None
    divergence: float  # what this back end adds to the variant's own
    doubt: str | None


@dataclass(frozen=True)
class Measured:
    agreement_db: float | None = None
    rungs: tuple[RungFigures, ...] = ()  # the CPU on one thread comes first
    error: str | None = None
    runtime: str | None = None


@dataclass(frozen=True)
class SetAside:
    """The event for a back end that crashes, hangs or answers wrongly."""

    backend: Backend
    reason: str


@dataclass(frozen=True)
class MeasureOrder:
    source: Path
    variants: dict[str, VariantToMeasure]
    cores: int
    trial_s: float
    memory_bytes: int | None
    sysroot: Path | None
