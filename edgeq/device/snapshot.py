"""One reading of the device. Any field may be None, which means unknown; unknown is never 0."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Cpu:
    model: str | None = None
    cores: int | None = None
    fast_cores: int | None = None  # the big ones, within a container's quota
    features: tuple[str, ...] | None = None
    load: float | None = None  # 0..1 of all cores
    frequency_mhz: float | None = None
    max_frequency_mhz: float | None = None


@dataclass(frozen=True)
class Memory:
    total_bytes: int | None = None
    available_bytes: int | None = None
    stalled: float | None = None  # the share of the last 10 s in which a task waited for memory


@dataclass(frozen=True)
class Thermal:
    celsius: float | None = None  # of the sensor that governs throttling
    sensor: str | None = None
    limit_celsius: float | None = None
    throttled: bool | None = None
    skin_celsius: float | None = None


@dataclass(frozen=True)
class Battery:
    percent: float | None = None
    charging: bool | None = None  # true whenever it is plugged in
    celsius: float | None = None


@dataclass(frozen=True)
class Power:
    watts: float | None = None
    meter: str | None = None
    mode: str | None = None
    under_voltage: bool | None = None


@dataclass(frozen=True)
class Gpu:
    name: str
    load: float | None = None


@dataclass(frozen=True)
class Npu:
    name: str
    usable: bool
    reason: str
    library: str | None = None
    load: float | None = None


@dataclass(frozen=True)
class Snapshot:
    board: str | None = None
    platform: str = "linux"  # or "raspberry-pi", "jetson", "android"
    cpu: Cpu = field(default_factory=Cpu)
    memory: Memory = field(default_factory=Memory)
    thermal: Thermal = field(default_factory=Thermal)
    battery: Battery = field(default_factory=Battery)
    power: Power = field(default_factory=Power)
    gpu: Gpu | None = None
    npus: tuple[Npu, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
