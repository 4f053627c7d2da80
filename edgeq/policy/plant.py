"""The simulated device: a simple model of heat, charge and memory."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from edgeq.card import Card
from edgeq.device.snapshot import Battery, Memory, Power, Snapshot, Thermal
from edgeq.policy.ladder import source_card
from edgeq.policy.memory_budget import footprint_bytes
from edgeq.policy.scenarios import HOUR_S, Moment, Scenario
from edgeq.quality.ranking import cost_for


@dataclass(frozen=True)
class Plant:
    """Round figures for a passively cooled board, not any real one's."""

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
class PlantStep:
    at_s: float
    card: Card
    celsius: float
    battery_percent: float
    watts: float
    missed: float  # the share of frames with no answer in time, whatever the cause
    given_up: float  # the part of that which a lower rate left out on purpose
    throttled: bool
    plugged_in: bool


def int8_card(cards: Sequence[Card]) -> Card | None:
    """The one file that a user would ship with no daemon."""
    return min((card for card in cards if card.precision == "int8"), key=lambda x: x.divergence, default=None)


class SimulatedDevice:
    """Call `move_to`, then `run`, for each step."""

    def __init__(
        self, plant: Plant, scenario: Scenario, cards: Sequence[Card], step_s: float, seed: int
    ) -> None:
        self._plant, self._scenario, self._step_s = plant, scenario, step_s
        self._noise = random.Random(seed)
        source = source_card(cards)
        work, time = cost_for("battery", cards), cost_for("latency", cards)
        load = 1.0  # frames, as a multiple of those that the plant's float figures are for
        if scenario.int8_duty is not None:
            load = (
                scenario.int8_duty / plant.float_duty * time.of(source) / time.of(int8_card(cards) or source)
            )
        self._duties = {
            card.name: load * plant.float_duty * time.of(card) / time.of(source) for card in cards
        }
        self._watts = {
            card.name: load * plant.float_watts * work.of(card) / work.of(source) for card in cards
        }
        self.frames_per_s = load * plant.float_duty * 1000 / (source.latency_ms or 1000)
        self.slowdown = 1.0
        self._now_s, self._percent, self._throttled = 0.0, 100.0, False
        self._last_watts: float | None = None
        self._moment: Moment | None = None
        self._celsius = scenario.moments[0].ambient_celsius + plant.float_warming_celsius
        self.move_to(0)

    def move_to(self, now_s: float) -> None:
        moment, self._ambient, self._free_bytes = self._scenario.at(now_s)
        if moment is not self._moment and moment.battery_percent is not None:
            self._percent = moment.battery_percent
        self._now_s, self._moment, self._plugged_in = now_s, moment, moment.plugged_in
        limit = self._plant.release_celsius if self._throttled else self._plant.throttle_celsius
        self._throttled = self._celsius >= limit

    def read(self, card: Card) -> Snapshot:
        plant, noise = self._plant, self._noise
        available = max(0.0, self._free_bytes - footprint_bytes(card))
        available *= noise.lognormvariate(0, plant.noise_memory)
        celsius = round(noise.gauss(self._celsius, plant.noise_celsius), 1)
        percent = round(min(100, max(0, noise.gauss(self._percent, plant.noise_percent))))
        return Snapshot(
            memory=Memory(available_bytes=int(available)),
            thermal=Thermal(celsius, "simulated", plant.throttle_celsius, self._throttled),
            battery=Battery(percent, self._plugged_in),
            power=Power(watts=self._last_watts and round(self._last_watts, 2)),
        )

    def reachable_share(self, card: Card) -> float:
        """Of the frames. One that comes while the last is still running is dropped."""
        return min(1.0, 1 / (self._duties[card.name] * self.slowdown))

    def run(self, card: Card, allowed_share: float, latency_budget_ms: float | None) -> PlantStep:
        plant, step_s = self._plant, self._step_s
        paged_out = max(0.0, 1 - self._free_bytes / footprint_bytes(card))
        speed = plant.throttled_speed if self._throttled else 1.0
        self.slowdown = (1 + plant.paging_penalty * paged_out) / speed
        reachable = self.reachable_share(card)
        served = min(reachable, allowed_share)
        watts = plant.idle_watts + self._watts[card.name] * served
        late = latency_budget_ms and (card.latency_ms or 0) * self.slowdown > latency_budget_ms
        missed, given_up = 1.0 if late else 1 - served, reachable - served
        if self._percent <= 0 and not self._plugged_in:
            watts, missed, given_up = 0.0, 1.0, 0.0
        flow_watts = plant.charge_watts if self._plugged_in else -watts
        points = 100 * flow_watts * step_s / HOUR_S / plant.battery_watt_hours
        self._percent = min(100.0, max(0.0, self._percent + points))
        settles_at = self._ambient + watts * plant.celsius_per_watt
        self._celsius += (settles_at - self._celsius) * -math.expm1(-step_s / plant.time_constant_s)
        self._last_watts = watts
        return PlantStep(
            self._now_s,
            card,
            self._celsius,
            self._percent,
            watts,
            missed,
            given_up,
            self._throttled,
            self._plugged_in,
        )
