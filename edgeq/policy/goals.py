"""The profile's goals for heat and battery life: (readings, demands) -> how much work is allowed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from edgeq.device.snapshot import Battery, Snapshot
from edgeq.policy.charge_loop import ChargeLoop
from edgeq.policy.heat_limits import BELOW_HOLD_CELSIUS, HeatLimit, heat_limits
from edgeq.policy.heat_loop import HeatLoop
from edgeq.policy.profile import Profile
from edgeq.policy.sharing import Demand, share_out, work_of
from edgeq.quality.ranking import cost_for
from edgeq.units import format_duration, format_time_of_day

# No application is stopped altogether, and one whose owner set no goal is slowed less.
LEAST_SCALE_FOR_A_GOAL, LEAST_SCALE_BY_DEFAULT = 0.01, 0.1
SMOOTHING_S = 180.0  # of the share that rungs are chosen by, which swings with a noisy sensor
CLOCK_JUMP_S = 120.0
ANOTHER_DAY_POINTS = 10.0  # with this much above the reserve at `last_until`, the next day's goal starts


@dataclass(frozen=True)
class Goal:
    """How one goal stands."""

    key: str  # the profile's key
    text: str  # "hold 70 °C"
    share: float  # of the wanted work that it allows
    unmet: str | None = None  # why it cannot be met, and what would meet it


@dataclass(frozen=True)
class Allowance:
    goals: tuple[Goal, ...] = ()
    rate_scales: dict[str, float] = field(default_factory=dict)  # of the models that are slowed
    # For each model, the share of its active rung's cost at which it could keep its whole rate.
    affordable_shares: dict[str, float] = field(default_factory=dict)
    purpose: str = ""  # the text of the goal that limits, or last did


class Governor:
    """Keeps the feedback loops. The daemon and the simulation call `update` at each reading."""

    def __init__(self) -> None:
        self._heat: dict[str, HeatLoop] = {}
        self._charge: ChargeLoop | None = None
        self._charge_settings: object = None
        self._demands: Mapping[str, Demand] = {}
        self._steady_share: float | None = None
        self._purpose = ""
        self._at_s = 0.0

    def update(
        self,
        snapshot: Snapshot,
        profile: Profile,
        demands: Mapping[str, Demand],
        now_s: float,
        clock_s: float,
    ) -> Allowance:
        """`now_s` never jumps. `clock_s` is the local time of day, in seconds from midnight."""
        cost = cost_for("battery", [each.card for each in (*demands.values(), *self._demands.values())])
        work = work_of(demands, cost)
        total, total_before = sum(work.values()), sum(work_of(self._demands, cost).values())
        if total and total_before and total != total_before:
            self._rescale(total_before / total)
        self._demands = demands
        floor = LEAST_SCALE_FOR_A_GOAL if profile.has_goal else LEAST_SCALE_BY_DEFAULT
        least_scales = {name: demand.least_scale(floor) for name, demand in demands.items()}
        least_share = sum(least_scales[name] * work[name] for name in work) / total if total else 1.0
        goals = self._heat_goals(snapshot, profile, now_s, least_share)
        goals += self._charge_goals(snapshot.battery, profile, now_s, clock_s, least_share)

        share = min((goal.share for goal in goals), default=1.0)
        if share < 1:
            self._purpose = min(goals, key=lambda goal: goal.share).text
        self._smooth(share if total else None, now_s)
        scales = share_out(share, work, least_scales) if share < 1 else {}
        affordable = {} if self._steady_share is None else dict.fromkeys(demands, self._steady_share)
        slowed = {name: round(scale, 4) for name, scale in scales.items() if scale < 0.995}
        return Allowance(tuple(goals), slowed, affordable, self._purpose)

    def _rescale(self, factor: float) -> None:
        """A new rung or another application changes the work that is wanted, not the work allowed."""
        for loop in self._heat.values():
            loop.rescale(factor)
        if self._charge and self._charge.share < 1:
            self._charge.rescale(factor)
        if self._steady_share is not None:
            self._steady_share *= factor

    def _smooth(self, share: float | None, now_s: float) -> None:
        """A cheaper rung hides the need for it, so the need is remembered until there is clearly room."""
        elapsed_s, self._at_s = now_s - self._at_s, now_s
        charge_relaxed = self._charge is None or self._charge.relaxed or now_s >= self._charge.deadline_s
        if share is None or (share >= 1 and charge_relaxed and all(x.relaxed for x in self._heat.values())):
            self._steady_share = None
        elif share < 1 or (self._steady_share or 1) < 1:
            steady = self._steady_share or 1.0
            self._steady_share = steady + min(1.0, elapsed_s / SMOOTHING_S) * (share - steady)

    def _heat_goals(
        self, snapshot: Snapshot, profile: Profile, now_s: float, least_share: float
    ) -> list[Goal]:
        goals, loops = [], {}
        for sensor in heat_limits(snapshot, profile):
            if sensor.celsius is None:
                if sensor.key == "thermal.hold":
                    unmet = "This device shows no temperature. 'edgeq doctor' says which sensors are read."
                    goals.append(Goal(sensor.key, sensor.text, 1.0, unmet))
                continue
            loop = self._heat.get(sensor.text) or HeatLoop(sensor.aim_celsius, sensor.noise_margin)
            loops[sensor.text] = loop
            loop.update(sensor.celsius, now_s, least_share)
            goals.append(Goal(sensor.key, sensor.text, loop.share, self._why_too_hot(sensor, loop)))
        self._heat = loops
        return goals

    def _why_too_hot(self, sensor: HeatLimit, loop: HeatLoop) -> str | None:
        if loop.settled_celsius is None or loop.settled_celsius <= sensor.limit_celsius:
            return None
        holdable = math.ceil(loop.settled_celsius + BELOW_HOLD_CELSIUS)
        setting = (
            f"'thermal.hold: {holdable}' would be met. Or cool" if sensor.key == "thermal.hold" else "Cool"
        )
        return (
            f"It stays at {loop.settled_celsius:.0f} °C {self._at_the_least()}. {setting} the device by "
            f"{holdable - sensor.limit_celsius:.0f} °C{self._or_lower_rates()}."
        )

    def _charge_goals(
        self, battery: Battery, profile: Profile, now_s: float, clock_s: float, least_share: float
    ) -> list[Goal]:
        last_for_s, until_s = profile.battery_last_for_s, profile.battery_last_until_s
        settings = (last_for_s, until_s, profile.battery_critical_percent)
        if battery.charging or settings != self._charge_settings:
            self._charge, self._charge_settings = None, settings
        if until_s is not None:
            key, text = "battery.last_until", f"last until {format_time_of_day(until_s)}"
        elif last_for_s is not None:
            key, text = "battery.last_for", f"last for {format_duration(last_for_s)}"
        else:
            return []
        if battery.charging:
            return [Goal(key, text, 1.0)]
        if battery.percent is None:  # the loop is kept, since one reading may fail
            return [Goal(key, text, 1.0, "This device shows no battery. 'edgeq doctor' says what is read.")]
        loop = self._charge_loop(battery.percent, profile, now_s, clock_s)
        if now_s >= loop.deadline_s:
            return [Goal(key, text, 1.0)]
        loop.update(battery.percent, now_s, least_share)
        if loop.runs_out_s is None:
            return [Goal(key, text, min(1.0, loop.share))]
        if until_s is None:
            reachable = format_duration(loop.runs_out_s - loop.started_s)
        else:
            reachable = format_time_of_day(clock_s + loop.runs_out_s - now_s)
        unmet = (
            f"The battery is down to {profile.battery_critical_percent:g}% "
            f"{format_duration(loop.deadline_s - loop.runs_out_s)} too soon {self._at_the_least()}. "
            f"'{key}: {reachable}' would be met. Or charge it{self._or_lower_rates()}."
        )
        if battery.percent <= profile.battery_critical_percent:
            unmet = f"The charge is only {battery.percent:.0f}%. Charge it, or lower 'battery.critical'."
        return [Goal(key, text, min(1.0, loop.share), unmet)]

    def _charge_loop(self, percent: float, profile: Profile, now_s: float, clock_s: float) -> ChargeLoop:
        loop, reserve = self._charge, profile.battery_critical_percent
        deadline_s = now_s + profile.time_to_last_s(clock_s)
        if profile.battery_last_until_s is not None:
            if loop and now_s >= loop.deadline_s + CLOCK_JUMP_S and percent >= reserve + ANOTHER_DAY_POINTS:
                loop = None
            elif loop and now_s < loop.deadline_s - CLOCK_JUMP_S:
                was_set = abs(deadline_s - loop.deadline_s) > CLOCK_JUMP_S  # by the network, or summer time
                loop = None if was_set else loop
        self._charge = loop or ChargeLoop(percent, reserve, now_s, deadline_s)
        return self._charge

    def _at_the_least(self) -> str:
        return "even at the least rate" if self._demands else "with no model running"

    def _or_lower_rates(self) -> str:
        names = [f"'{name}'" for name, demand in self._demands.items() if demand.least_hz]
        return f", or lower the 'min_rate' of {' and '.join(names)}" if names else ""
