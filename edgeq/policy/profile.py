"""A profile: the strategy and its thresholds."""

from __future__ import annotations

from dataclasses import dataclass

# The pressures that each strategy answers.
STRATEGIES = {
    "adaptive": ("thermal", "battery", "memory"),
    "battery": ("battery",),
    "thermal": ("thermal",),
    "memory": ("memory",),
    "performance": ("latency",),
}
DAY_S = 86400.0
PREFERENCES = ("efficiency", "quality")


@dataclass(frozen=True)
class Profile:
    name: str = "adaptive"
    strategy: str = "adaptive"
    prefer: str = "efficiency"  # with no pressure: the cheapest rung that holds the target, or the best
    poll_s: float = 5.0
    min_quality: float = 0.9
    target_quality: float = 0.99
    latency_budget_ms: float | None = None
    dwell_s: float = 300.0
    switches_per_hour: int = 4  # emergencies come on top
    hysteresis: float = 0.25  # of the span from a pressure's onset to its emergency
    thermal_limit_celsius: float | None = None  # lowers the kernel's throttle point
    thermal_margin_celsius: float = 12.0
    thermal_lookahead_s: float = 60.0
    thermal_hold_celsius: float | None = None
    skin_limit_celsius: float = 45.0
    battery_low_percent: float = 50.0
    battery_critical_percent: float = 10.0
    battery_last_for_s: float | None = None  # from when it is unplugged
    battery_last_until_s: float | None = None  # a local time of day, in seconds from midnight
    memory_low_bytes: int = 256_000_000
    memory_critical_bytes: int = 80_000_000
    build_precisions: tuple[str, ...] = ("int8", "dynamic", "fp16")
    build_effort: str = "normal"
    build_battery_percent: float = 30.0

    @property
    def has_battery_goal(self) -> bool:
        return self.battery_last_for_s is not None or self.battery_last_until_s is not None

    def time_to_last_s(self, clock_s: float) -> float:
        """For a device that is unplugged at this time of day."""
        if self.battery_last_until_s is None:
            return self.battery_last_for_s or 0.0
        return (self.battery_last_until_s - clock_s) % DAY_S or DAY_S

    @property
    def has_goal(self) -> bool:
        return self.has_battery_goal or self.thermal_hold_celsius is not None
