"""From readings to pressures. Each has a strain, 0 at its onset and 1 at an emergency."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from edgeq.device.snapshot import Snapshot
from edgeq.policy.profile import Profile
from edgeq.policy.trend import Trend, update_trend
from edgeq.units import format_bytes

UNSTATED_LIMIT_CELSIUS = 80.0  # where no trip point says; a Raspberry Pi's firmware throttles here
SKIN_MARGIN_CELSIUS = 6.0
STALL_ONSET, STALL_EMERGENCY = 0.05, 0.4
SMALL_DEVICE_SHARE = 0.3  # "low" memory is never more than this share of all there is


class Level(IntEnum):
    NONE = 0
    MILD = 1
    HIGH = 2
    EMERGENCY = 3


@dataclass(frozen=True)
class Pressure:
    kind: str  # "thermal", "battery", "memory" or "latency"
    level: Level
    why: str


@dataclass(frozen=True)
class Conditions:
    """The pressures of the moment, and what the next reading needs to know of the past."""

    pressures: dict[str, Pressure] = field(default_factory=dict)
    trends: dict[str, Trend] = field(default_factory=dict)  # by sensor

    def level(self, kind: str) -> Level:
        return self.pressures[kind].level if kind in self.pressures else Level.NONE


Strain = tuple[float, str]


def assess(
    snapshot: Snapshot, profile: Profile, now_s: float = 0, before: Conditions | None = None
) -> Conditions:
    before = before or Conditions()
    zone = f"zone {snapshot.thermal.sensor}"
    readings = {zone: snapshot.thermal.celsius, "charge": snapshot.battery.percent}
    trends = {
        sensor: update_trend(before.trends.get(sensor), value, now_s)
        for sensor, value in readings.items()
        if value is not None
    }
    strains = {
        "thermal": _thermal_strains(snapshot, profile, trends.get(zone)),
        "battery": _battery_strains(snapshot, profile, trends.get("charge")),
        "memory": _memory_strains(snapshot, profile),
    }
    pressures = {}
    for kind, signs in strains.items():
        if signs:
            strain, why = max(signs)
            level = max(_level(strain), min(before.level(kind), _level(strain + profile.hysteresis)))
            if level:
                pressures[kind] = Pressure(kind, level, why)
    return Conditions(pressures, trends)


def throttle_point(snapshot: Snapshot, profile: Profile) -> float:
    limits = (snapshot.thermal.limit_celsius, profile.thermal_limit_celsius)
    return min(filter(None, limits), default=UNSTATED_LIMIT_CELSIUS)


def _level(strain: float) -> Level:
    return Level((strain > 0) + (strain >= 0.5) + (strain >= 1))


def _thermal_strains(snapshot: Snapshot, profile: Profile, trend: Trend | None) -> list[Strain]:
    thermal, signs = snapshot.thermal, []
    if trend:
        limit, margin = throttle_point(snapshot, profile), profile.thermal_margin_celsius
        strain = 1 - (limit - trend.value) / margin
        rise = trend.rise_per_s * profile.thermal_lookahead_s
        rising = f" and rising {trend.rise_per_s * 60:.1f} °C a minute" if rise >= 1 else ""
        foreseen = max(strain, min(0.99, strain + rise / margin))  # a forecast is no emergency
        signs.append((foreseen, f"it is at {trend.value:.0f} °C{rising}, and throttles at {limit:.0f} °C"))
    if thermal.throttled:
        at = "" if thermal.celsius is None else f" at {thermal.celsius:.0f} °C"
        cause = " by a sagging power supply" if snapshot.power.under_voltage else at
        signs = [(1.0, f"the processor is throttled{cause}")]
    for part, celsius in (("case", thermal.skin_celsius), ("battery", snapshot.battery.celsius)):
        if celsius is not None:
            strain = 1 - (profile.skin_limit_celsius - celsius) / SKIN_MARGIN_CELSIUS
            signs.append((strain, f"the {part} is at {celsius:.0f} °C"))
    return signs


def _battery_strains(snapshot: Snapshot, profile: Profile, charge: Trend | None) -> list[Strain]:
    signs = [(0.5, "the supply's voltage is low")] if snapshot.power.under_voltage else []
    percent, low = snapshot.battery.percent, profile.battery_low_percent
    if charge and not snapshot.battery.charging:
        strain = (low - charge.value) / (low - profile.battery_critical_percent)
        signs.append((strain, f"the battery is at {percent:.0f}% and not charging"))
    return signs


def _memory_strains(snapshot: Snapshot, profile: Profile) -> list[Strain]:
    memory, signs = snapshot.memory, []
    if memory.available_bytes is not None:
        low, critical = profile.memory_low_bytes, profile.memory_critical_bytes
        scale = min(1.0, SMALL_DEVICE_SHARE * memory.total_bytes / low) if memory.total_bytes else 1.0
        strain = (low - memory.available_bytes / scale) / (low - critical)
        signs.append((strain, f"only {format_bytes(memory.available_bytes)} of memory is available"))
    if memory.stalled:
        strain = (memory.stalled - STALL_ONSET) / (STALL_EMERGENCY - STALL_ONSET)
        signs.append((strain, f"tasks wait for memory {memory.stalled:.0%} of the time"))
    return signs
