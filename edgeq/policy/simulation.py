"""A profile's decisions on a simple model of heat, charge and memory, fed by measured cards."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from edgeq.card import FLOAT, Card
from edgeq.device.snapshot import Battery, Memory, Power, Snapshot, Thermal
from edgeq.policy.decide import Decision, Needs, decide
from edgeq.policy.dwell import HOUR_S, SwitchHistory, apply_dwell
from edgeq.policy.ladder import best_quality, cost_for, footprint_bytes
from edgeq.policy.pressure import Conditions, assess
from edgeq.policy.profile import Profile
from edgeq.policy.scenarios import Scenario

LEAST_STEP_S = 5.0


@dataclass(frozen=True)
class Plant:
    """The simulated device: round figures for a passively cooled board, not any real one's."""

    idle_watts: float = 2.0
    float_watts: float = 3.0  # what the float rung adds; another adds this times its share of the cost
    float_duty: float = 0.6  # the share of each frame's time that the float rung takes
    celsius_per_watt: float = 7.0
    time_constant_s: float = 300.0
    throttle_celsius: float = 80.0
    release_celsius: float = 77.0
    throttled_speed: float = 0.5
    battery_watt_hours: float = 48.0
    charge_watts: float = 20.0
    paging_penalty: float = 10.0  # a rung with a tenth of itself paged out takes twice as long
    noise_celsius: float = 1.5  # the standard deviations of the sensors
    noise_percent: float = 1.0
    noise_memory: float = 0.05

    @property
    def float_warming_celsius(self) -> float:
        return (self.idle_watts + self.float_watts) * self.celsius_per_watt


@dataclass(frozen=True)
class Step:
    at_s: float
    card: Card
    celsius: float
    battery_percent: float
    watts: float
    missed: float  # the share of frames that were late or never ran


@dataclass(frozen=True)
class Switch:
    at_s: float
    decision: Decision
    snapshot: Snapshot


@dataclass(frozen=True)
class Outcome:
    name: str
    steps: list[Step] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)  # the first is the starting decision
    holds: list[Switch] = field(default_factory=list)  # a new emergency, and the rung stays

    @property
    def decisions(self) -> list[Switch]:
        return sorted((*self.switches, *self.holds), key=lambda each: each.at_s)

    def summary(self) -> dict[str, float]:
        count, hours = len(self.steps), (self.steps[-1].at_s - self.steps[0].at_s) / HOUR_S
        times = [switch.at_s for switch in self.switches[1:]]
        return {
            "quality": round(sum(step.card.quality for step in self.steps) / count, 5),
            "divergence": float(f"{sum(step.card.divergence for step in self.steps) / count:.4g}"),
            "missed_share": round(sum(step.missed for step in self.steps) / count, 5),
            "energy_wh": round(sum(step.watts for step in self.steps) / count * hours, 3),
            "peak_celsius": round(max(step.celsius for step in self.steps), 1),
            "switches": len(times),
            "most_switches_in_an_hour": max(
                (sum(0 <= t - at < HOUR_S for t in times) for at in times), default=0
            ),
        }


def beats(one: dict[str, float], other: dict[str, float]) -> bool:
    """No worse in quality, missed deadlines and energy, and better in one. As on a ladder, quality is
    the measured figure and also the divergence from the source, which tells apart what it cannot."""
    gaps = [other[key] - one[key] for key in ("divergence", "missed_share", "energy_wh")]
    gaps.append(one["quality"] - other["quality"])
    return min(gaps) >= 0 < max(gaps)


def source_card(cards: Sequence[Card]) -> Card:
    return next((card for card in cards if card.name == FLOAT), None) or best_quality(cards)


def simulate(
    cards: Sequence[Card],
    profile: Profile,
    scenario: Scenario,
    plant: Plant,
    seed: int = 0,
    fixed: Card | None = None,
) -> Outcome:
    source, work, time = source_card(cards), cost_for("battery", cards), cost_for("latency", cards)
    step_s, noise = max(LEAST_STEP_S, profile.poll_s), random.Random(seed)
    outcome = Outcome(f"always {fixed.name}" if fixed else profile.name)
    pilot = None if fixed else _Pilot(cards, profile, outcome)
    card, throttled, slowdown, percent, passed = fixed or source, False, 1.0, 100.0, None
    celsius = scenario.moments[0].ambient_celsius + plant.float_warming_celsius
    for count in range(math.ceil(scenario.duration_s / step_s) + 1):
        now_s = count * step_s
        moment, ambient, free_bytes = scenario.at(now_s)
        if moment is not passed and moment.battery_percent is not None:
            percent = moment.battery_percent
        passed = moment
        throttled = celsius >= (plant.release_celsius if throttled else plant.throttle_celsius)
        if pilot:
            available = max(0.0, free_bytes - footprint_bytes(card)) * noise.lognormvariate(
                0, plant.noise_memory
            )
            reading = Snapshot(
                memory=Memory(available_bytes=int(available)),
                thermal=Thermal(
                    round(noise.gauss(celsius, plant.noise_celsius), 1),
                    "simulated",
                    plant.throttle_celsius,
                    throttled,
                ),
                battery=Battery(
                    round(min(100, max(0, noise.gauss(percent, plant.noise_percent)))), moment.plugged_in
                ),
                power=Power(watts=round(outcome.steps[-1].watts, 2) if outcome.steps else None),
            )
            card = pilot.choose(reading, slowdown, now_s)

        speed = plant.throttled_speed if throttled else 1.0
        slowdown = (1 + plant.paging_penalty * max(0.0, 1 - free_bytes / footprint_bytes(card))) / speed
        duty = plant.float_duty * time.of(card) / time.of(source) * slowdown
        served = min(1.0, 1 / duty)  # a frame that comes while the last is still running is dropped
        watts = plant.idle_watts + plant.float_watts * served * work.of(card) / work.of(source)
        late = bool(
            profile.latency_budget_ms and (card.latency_ms or 0) * slowdown > profile.latency_budget_ms
        )
        missed = 1.0 if late else 1 - served
        if percent <= 0 and not moment.plugged_in:
            watts, missed = 0.0, 1.0
        flow_watts = plant.charge_watts if moment.plugged_in else -watts
        percent = min(
            100.0, max(0.0, percent + 100 * flow_watts * step_s / HOUR_S / plant.battery_watt_hours)
        )
        celsius += (ambient + watts * plant.celsius_per_watt - celsius) * -math.expm1(
            -step_s / plant.time_constant_s
        )
        outcome.steps.append(Step(now_s, card, celsius, percent, watts, missed))
    return outcome


class _Pilot:
    """The daemon's own policy, on simulated readings."""

    def __init__(self, cards: Sequence[Card], profile: Profile, outcome: Outcome) -> None:
        self._cards, self._profile = cards, profile
        self._switches, self._holds = outcome.switches, outcome.holds
        self._emergency_at_s: dict[str, float] = {}
        self._conditions, self._history, self._needs = Conditions(), SwitchHistory(), Needs()
        self._settled_on: object = None

    def choose(self, reading: Snapshot, slowdown: float, now_s: float) -> Card:
        self._conditions = conditions = assess(reading, self._profile, now_s, self._conditions)
        active = self._switches[-1].decision.card if self._switches else None
        self._needs = replace(self._needs, active=active.name if active else None, slowdown=slowdown)
        premises = (self._needs, [(kind, pressure.level) for kind, pressure in conditions.pressures.items()])
        if active and premises == self._settled_on:
            return active
        wanted = decide(self._cards, conditions, self._profile, self._needs)
        decision, self._history = apply_dwell(wanted, active, self._history, self._profile, now_s)
        self._settled_on = premises if wanted.card is active else None
        if decision.card is not active:
            self._switches.append(Switch(now_s, decision, reading))
        elif any(now_s - self._emergency_at_s.get(kind, -math.inf) > HOUR_S for kind in decision.emergencies):
            self._holds.append(Switch(now_s, decision, reading))
        self._emergency_at_s |= dict.fromkeys(decision.emergencies, now_s)
        return decision.card
