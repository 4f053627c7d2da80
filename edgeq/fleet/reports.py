"""What a device says, as far as edgeq itself reads it. The schemas describe the rest.

An earlier or a faulty device may leave anything out, so every field has a default.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from edgeq.device.snapshot import Battery, Memory, Thermal
from edgeq.fleet.wire import Document


@dataclass
class Status:
    online: bool = False
    instance: str = ""  # tells one process from another that claims the same id
    once: bool = False  # from `edgeq run --once`


@dataclass
class Finding:
    message: str = ""


@dataclass
class ModelState:
    sha256: str | None = None
    active: str | None = None
    pinned: str | None = None
    unapplied: str | None = None
    wrong: tuple[Finding, ...] = ()


@dataclass
class ReleaseState:
    name: str = ""
    status: str | None = None
    label: str | None = None
    message: str = ""
    quality: float | None = None
    quality_basis: str | None = None
    latency_ms: float | None = None


@dataclass
class State:
    version: str | None = None
    profile: str | None = None
    strategy: str | None = None
    models: dict[str, ModelState] = field(default_factory=dict)
    unmet_goals: dict[str, str] | None = None
    disk_problem: str | None = None
    tags: tuple[str, ...] = ()
    duplicate_id: bool = False
    home_assistant: bool = False
    protocol: int = 1
    keys: tuple[str, ...] | None = None  # None where it does not listen for orders
    epoch: str = ""
    revision: int = 0
    settings_revision: int = 0
    desired_releases: tuple[str, ...] = ()
    releases: dict[str, ReleaseState] = field(default_factory=dict)
    unmet_settings: dict[str, str] = field(default_factory=dict)
    commands: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, int] = field(default_factory=dict)


@dataclass
class Readings:
    thermal: Thermal = field(default_factory=Thermal)
    battery: Battery = field(default_factory=Battery)
    memory: Memory = field(default_factory=Memory)


@dataclass
class ModelMetrics:
    active: str | None = None
    latency_ms: float | None = None
    card_latency_ms: float | None = None
    rate_hz: float | None = None
    rate_scale: float | None = None
    errors: int | None = None
    savings: dict[str, float] = field(default_factory=dict)


@dataclass
class Metrics:
    snapshot: Readings = field(default_factory=Readings)
    models: dict[str, ModelMetrics] = field(default_factory=dict)
    disk_free_bytes: int | None = None


@dataclass
class Answer:
    """To a command."""

    id: str = ""
    status: str = ""
    message: str | None = None
    output: Document | None = None
