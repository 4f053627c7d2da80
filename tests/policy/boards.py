"""A board that heats and drains with an application's work, for trying the feedback loops quickly."""

import math
import random
from collections import deque

from edgeq.device.snapshot import Battery, Snapshot, Thermal
from edgeq.policy.goals import Governor
from edgeq.policy.sharing import Demand
from tests.devices import card

STEP_S = 0.25
RUNG = card("int8")


def play(
    profile,
    seconds,
    time_constant_s=40,
    full_rise=35,
    resting=54,
    noise=0.5,
    joules=1120,
    busy_watts=5,
    least_hz=0,
):
    """Rows of (°C, percent, allowance). The application wants 100 calls a second and hears advice late."""
    governor, chance = Governor(), random.Random(0)
    celsius, percent, rows = resting, 100.0, []
    on_its_way = deque([1.0] * round(min(2, max(0.25, profile.poll_s / 4)) / STEP_S))
    for step in range(round(seconds / STEP_S)):
        now_s = step * STEP_S
        if step % round(profile.poll_s / STEP_S) == 0:
            reading = Snapshot(
                thermal=Thermal(45 if profile.has_battery_goal else celsius + chance.uniform(-noise, noise)),
                battery=Battery(max(0, round(percent)), not profile.has_battery_goal),
            )
            demands = {"m": Demand(RUNG, 100, least_hz)} if now_s >= 1 else {}
            allowance = governor.update(reading, profile, demands, now_s, now_s)
        on_its_way.append(allowance.rate_scales.get("m", 1.0))
        busy = on_its_way.popleft() * (now_s >= 0.5)
        celsius += (resting + full_rise * busy - celsius) * -math.expm1(-STEP_S / time_constant_s)
        percent -= 100 * (2 + busy_watts * busy) * STEP_S / joules
        rows.append((celsius, percent, allowance))
    return rows
