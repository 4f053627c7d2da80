"""What to build, and whether the device can afford to."""

from __future__ import annotations

from edgeq.card import NEEDS_SAMPLES
from edgeq.device.snapshot import Snapshot
from edgeq.policy.decide import pressures_for_strategy
from edgeq.policy.pressure import Conditions, Level
from edgeq.policy.profile import Profile

TIER_PRECISIONS = {"high": "mixed8_16", "mid": "int8", "budget": "mixed4_8"}
FAST_INTEGER_FEATURES = {"asimddp", "avx2"}
# Candidates only: once they are built, their cards decide.
PRESSURE_PRECISIONS = {
    "memory": ("int8", "int4"),
    "battery": ("int8", "dynamic"),
    "thermal": ("int8", "dynamic"),
    "latency": ("int8", "dynamic"),
}


def tier(snapshot: Snapshot) -> str:
    cores, total = snapshot.cpu.cores, snapshot.memory.total_bytes
    if (total and total < 1.2e9) or cores == 1:
        return "budget"
    capable = FAST_INTEGER_FEATURES.intersection(snapshot.cpu.features or ())
    return "high" if capable and (cores or 0) >= 4 and (total or 0) >= 6e9 else "mid"


def wanted_precisions(
    snapshot: Snapshot, conditions: Conditions, profile: Profile, has_samples: bool
) -> list[str]:
    """In the order of building."""
    first = "int8" if any(npu.usable for npu in snapshot.npus) else TIER_PRECISIONS[tier(snapshot)]
    kinds = [pressure.kind for pressure in pressures_for_strategy(conditions, profile)]
    kinds += ["memory"] if profile.strategy == "memory" else []
    wanted = [
        first,
        *(each for kind in kinds for each in PRESSURE_PRECISIONS[kind]),
        *profile.build_precisions,
    ]
    return [each for each in dict.fromkeys(wanted) if has_samples or each not in NEEDS_SAMPLES]


def obstacle_to_building(
    snapshot: Snapshot, conditions: Conditions, profile: Profile, running: bool = False
) -> str | None:
    """Why a job must not start or, if it is running, must pause. This holds under every strategy."""
    if conditions.level("thermal") >= Level.HIGH:
        return conditions.pressures["thermal"].why
    percent = snapshot.battery.percent
    if percent is not None and not snapshot.battery.charging and percent < profile.build_battery_percent:
        return f"the battery is at {percent:.0f}% and not charging"
    # A paused job would keep its memory, so only its own limit stops it.
    if not running and conditions.level("memory") is Level.EMERGENCY:
        return conditions.pressures["memory"].why
    return None
