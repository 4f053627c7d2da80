"""The temperatures that a profile holds: its owner's goal, or else just short of throttling."""

from __future__ import annotations

from dataclasses import dataclass

from edgeq.device.snapshot import Snapshot
from edgeq.policy.pressure import throttle_point
from edgeq.policy.profile import STRATEGIES, Profile

BELOW_HOLD_CELSIUS = 1.0  # the loop aims this far below a goal, so that its ripple stays under
NOISE_MARGIN = 0.6
BELOW_THROTTLING_CELSIUS = 1.15  # much more would give up more frames than throttling loses


@dataclass(frozen=True)
class HeatLimit:
    key: str
    text: str
    celsius: float | None
    limit_celsius: float
    aim_celsius: float
    noise_margin: float = 0.0


def heat_limits(snapshot: Snapshot, profile: Profile) -> list[HeatLimit]:
    limits, celsius = [], snapshot.thermal.celsius
    hold, throttles = profile.thermal_hold_celsius, throttle_point(snapshot, profile)
    if hold is not None:
        limits.append(
            HeatLimit(
                "thermal.hold", f"hold {hold:g} °C", celsius, hold, hold - BELOW_HOLD_CELSIUS, NOISE_MARGIN
            )
        )
    if "thermal" not in STRATEGIES[profile.strategy]:
        return limits
    if hold is None or hold > throttles:
        text = f"stay short of throttling at {throttles:.0f} °C"
        limits.append(
            HeatLimit("thermal.limit", text, celsius, throttles, throttles - BELOW_THROTTLING_CELSIUS)
        )
    skin = profile.skin_limit_celsius
    for part, reading in (("case", snapshot.thermal.skin_celsius), ("battery", snapshot.battery.celsius)):
        if reading is not None:
            text = f"keep the {part} under {skin:g} °C"
            limits.append(HeatLimit("thermal.skin_limit", text, reading, skin, skin - BELOW_HOLD_CELSIUS))
    return limits
