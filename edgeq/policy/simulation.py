"""A profile, or one fixed rung, played through a scenario on the simulated device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from edgeq.card import Card
from edgeq.device.snapshot import Snapshot
from edgeq.policy.decide import Constraints, Decision, decide, with_goal_rate
from edgeq.policy.dwell import SwitchHistory, apply_dwell
from edgeq.policy.goals import Allowance, Governor
from edgeq.policy.ladder import source_card
from edgeq.policy.plant import Plant, PlantStep, SimulatedDevice
from edgeq.policy.pressure import Conditions, assess
from edgeq.policy.profile import DAY_S, Profile
from edgeq.policy.scenarios import HOUR_S, Scenario
from edgeq.policy.sharing import Demand

LEAST_STEP_S = 5.0
MODEL = "model"


@dataclass(frozen=True)
class Switch:
    at_s: float
    decision: Decision
    snapshot: Snapshot


@dataclass(frozen=True)
class Cut:
    """A stretch at a lowered rate. Cuts that are less than an hour apart count as one."""

    from_s: float
    until_s: float  # its last step
    lowest_rate_scale: float
    lowest_at_s: float


@dataclass(frozen=True)
class Summary:
    quality: float
    estimated_quality: float
    divergence: float
    missed_share: float  # of the frames, whatever the cause
    given_up_share: float  # the part of `missed_share` that was on purpose
    energy_wh: float
    peak_celsius: float
    throttled_share: float  # of the time
    least_battery_percent: float
    switches: int
    most_switches_in_an_hour: int


@dataclass(frozen=True)
class Outcome:
    name: str
    steps: list[PlantStep] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)  # the first is the starting decision
    holds: list[Switch] = field(default_factory=list)  # a new emergency or a cut in the rate; the rung stays
    cuts: list[Cut] = field(default_factory=list)
    unmet: dict[str, str] = field(default_factory=dict)  # the profile's key: why that goal could not be met

    @property
    def decisions(self) -> list[Switch]:
        return sorted((*self.switches, *self.holds), key=lambda each: each.at_s)

    def mean_rate(self, cut: Cut) -> float:
        """As a share of the frames."""
        return 1 - fmean(step.given_up for step in self.steps if cut.from_s <= step.at_s <= cut.until_s)

    def summary(self) -> Summary:
        steps = self.steps
        count, hours = len(steps), (steps[-1].at_s - steps[0].at_s) / HOUR_S
        times = [switch.at_s for switch in self.switches[1:]]
        in_an_hour = (sum(0 <= later - at < HOUR_S for later in times) for at in times)
        return Summary(
            quality=round(sum(step.card.quality for step in steps) / count, 5),
            estimated_quality=round(sum(step.card.deciding_quality for step in steps) / count, 5),
            divergence=float(f"{sum(step.card.divergence for step in steps) / count:.4g}"),
            missed_share=round(sum(step.missed for step in steps) / count, 5),
            given_up_share=round(sum(step.given_up for step in steps) / count, 5),
            energy_wh=round(sum(step.watts for step in steps) / count * hours, 3),
            peak_celsius=round(max(step.celsius for step in steps), 1),
            throttled_share=round(sum(step.throttled for step in steps) / count, 5),
            least_battery_percent=round(min(step.battery_percent for step in steps), 1),
            switches=len(times),
            most_switches_in_an_hour=max(in_an_hour, default=0),
        )


def _times(profile: Profile, scenario: Scenario) -> tuple[float, list[float]]:
    step_s = max(LEAST_STEP_S, profile.poll_s)
    return step_s, [count * step_s for count in range(math.ceil(scenario.duration_s / step_s) + 1)]


def simulate_fixed(
    cards: Sequence[Card], profile: Profile, scenario: Scenario, plant: Plant, card: Card, rate: float = 1.0
) -> Outcome:
    """One file and no daemon, given this share of the frames."""
    step_s, times = _times(profile, scenario)
    device = SimulatedDevice(plant, scenario, cards, step_s, seed=0)
    outcome = Outcome(f"always {card.name}" + (f" at {rate:.0%} of the rate" if rate < 1 else ""))
    for now_s in times:
        device.move_to(now_s)
        outcome.steps.append(device.run(card, rate, profile.latency_budget_ms))
    return outcome


def simulate(
    cards: Sequence[Card],
    profile: Profile,
    scenario: Scenario,
    plant: Plant,
    seed: int = 0,
    least_hz: float = 0,
) -> Outcome:
    """The daemon's own policy and feedback loops, for an application that calls `model.wait()`."""
    step_s, times = _times(profile, scenario)
    device = SimulatedDevice(plant, scenario, cards, step_s, seed)
    outcome, governor = Outcome(profile.name), Governor()
    daemon, card = _SimulatedDaemon(cards, profile, outcome), source_card(cards)
    for now_s in times:
        device.move_to(now_s)
        reading = device.read(card)
        demand = Demand(card, device.frames_per_s * device.reachable_share(card), least_hz)
        clock_s = (scenario.starts_at_s + now_s) % DAY_S
        allowance = governor.update(reading, profile, {MODEL: demand}, now_s, clock_s)
        outcome.unmet.update({goal.key: goal.unmet for goal in allowance.goals if goal.unmet})
        decision = daemon.decide(reading, allowance, device.slowdown, now_s)
        card = decision.card
        allowed = decision.rate_scale * device.reachable_share(card) if decision.rate_scale else 1.0
        outcome.steps.append(device.run(card, allowed, profile.latency_budget_ms))
    return outcome


class _SimulatedDaemon:
    def __init__(self, cards: Sequence[Card], profile: Profile, outcome: Outcome) -> None:
        self._cards, self._profile, self._outcome = cards, profile, outcome
        self._conditions, self._history = Conditions(), SwitchHistory()
        self._active: Card | None = None
        self._decided: tuple[object, Decision] | None = None  # saves deciding again on the same premises
        self._last_seen_s: dict[str, float] = {}  # of each emergency, and of a cut in the rate

    def decide(self, reading: Snapshot, allowance: Allowance, slowdown: float, now_s: float) -> Decision:
        self._conditions = conditions = assess(reading, self._profile, now_s, self._conditions)
        active = self._active
        constraints = Constraints(
            active.name if active else None,
            slowdown,
            None,
            allowance.affordable_shares.get(MODEL),
            allowance.purpose,
        )
        premises = (constraints, [(kind, pressure.level) for kind, pressure in conditions.pressures.items()])
        if self._decided and self._decided[0] == premises:
            decision = self._decided[1]
        else:
            wanted = decide(self._cards, conditions, self._profile, constraints)
            decision, self._history = apply_dwell(wanted, active, self._history, self._profile, now_s)
            self._decided = (premises, decision) if wanted.card is active else None
        decision = with_goal_rate(decision, allowance, MODEL)
        self._record(Switch(now_s, decision, reading), allowance.purpose if allowance.rate_scales else "")
        self._active = decision.card
        return decision

    def _record(self, moment: Switch, goal: str) -> None:
        """A cut for one goal must not hide a cut for another."""
        decision = moment.decision
        troubles = [*decision.emergencies, *([f"rate {goal}"] if decision.rate_scale else [])]
        if decision.card is not self._active:
            self._outcome.switches.append(moment)
        elif any(moment.at_s - self._last_seen_s.get(kind, -math.inf) > HOUR_S for kind in troubles):
            self._outcome.holds.append(moment)
        self._last_seen_s |= dict.fromkeys(troubles, moment.at_s)
        if decision.rate_scale:
            self._record_cut(moment.at_s, decision.rate_scale)

    def _record_cut(self, now_s: float, rate_scale: float) -> None:
        cuts = self._outcome.cuts
        if not cuts or now_s - cuts[-1].until_s > HOUR_S:
            cuts.append(Cut(now_s, now_s, rate_scale, now_s))
        elif rate_scale < cuts[-1].lowest_rate_scale:
            cuts[-1] = Cut(cuts[-1].from_s, now_s, rate_scale, now_s)
        else:
            cuts[-1] = replace(cuts[-1], until_s=now_s)
