"""A profile beside its rivals: each fixed rung, and under a goal, int8 at the best fixed rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from edgeq.card import Card
from edgeq.policy.ladder import source_card
from edgeq.policy.plant import Plant, int8_card
from edgeq.policy.profile import DAY_S, Profile
from edgeq.policy.scenarios import Scenario
from edgeq.policy.simulation import Outcome, Summary, simulate, simulate_fixed
from edgeq.policy.target import rungs_holding_target
from edgeq.quality.target import cheapest

RATE_STEPS = 100  # the best fixed rate is found to a percent


@dataclass(frozen=True)
class SimulatedComparison:
    steered: Outcome  # by the profile
    fixed: list[Outcome]  # one for each rung
    source: Outcome  # among those
    int8: Outcome | None
    results: dict[str, Summary]  # of every outcome, by its name
    holding_target: list[str]
    best_fixed: Outcome  # of those that hold the target: the fewest frames missed, then the least energy
    beaten_by: list[str]
    goal_met: bool | None  # None with no goal
    best_fixed_meets_goal: bool
    best_fixed_rate: Outcome | None  # None with no goal, or where no rate meets it


def beats(fixed: Summary, steered: Summary) -> bool:
    """For a rung that holds the target. A tie is its win, since it needs no daemon."""
    return fixed.energy_wh <= steered.energy_wh and fixed.missed_share <= steered.missed_share


def compare_with_fixed(
    cards: Sequence[Card],
    profile: Profile,
    scenario: Scenario,
    plant: Plant,
    seed: int = 0,
    least_hz: float = 0,
) -> SimulatedComparison:
    steered = simulate(cards, profile, scenario, plant, seed, least_hz)
    fixed = {card.name: simulate_fixed(cards, profile, scenario, plant, card) for card in cards}
    slowed = _at_best_fixed_rate(cards, profile, scenario, plant) if profile.has_goal else None
    results = {each.name: each.summary() for each in (steered, *fixed.values(), *filter(None, [slowed]))}
    holding = [fixed[card.name] for card in rungs_holding_target(cards, profile)]
    best = min(holding, key=lambda each: (results[each.name].missed_share, results[each.name].energy_wh))
    return SimulatedComparison(
        steered,
        list(fixed.values()),
        fixed[source_card(cards).name],
        fixed[int8.name] if (int8 := int8_card(cards)) else None,
        results,
        holding_target=[each.name for each in holding],
        best_fixed=best,
        beaten_by=[each.name for each in holding if beats(results[each.name], results[steered.name])],
        goal_met=meets_goals(steered, profile, scenario) if profile.has_goal else None,
        best_fixed_meets_goal=meets_goals(best, profile, scenario),
        best_fixed_rate=slowed,
    )


def meets_goals(outcome: Outcome, profile: Profile, scenario: Scenario) -> bool:
    if (hold := profile.thermal_hold_celsius) is not None:
        # A device that starts too hot is judged from when it has cooled.
        judged = [step.celsius for step in dropwhile(lambda step: step.celsius > hold, outcome.steps)]
        if not judged or max(judged) > hold:
            return False
    deadline_s = None
    for step in outcome.steps if profile.has_battery_goal else ():
        if step.plugged_in:
            deadline_s = None
            continue
        if deadline_s is None:
            deadline_s = step.at_s + profile.time_to_last_s((scenario.starts_at_s + step.at_s) % DAY_S)
        if step.at_s <= deadline_s and step.battery_percent < profile.battery_critical_percent:
            return False
    return True


def _at_best_fixed_rate(
    cards: Sequence[Card], profile: Profile, scenario: Scenario, plant: Plant
) -> Outcome | None:
    """The highest rate that meets the goals, found with knowledge of the whole scenario."""
    card = int8_card(cards) or cheapest(rungs_holding_target(cards, profile))
    best, meets, fails = None, 0, RATE_STEPS + 1
    while fails - meets > 1:
        tried = (meets + fails) // 2
        outcome = simulate_fixed(cards, profile, scenario, plant, card, tried / RATE_STEPS)
        if meets_goals(outcome, profile, scenario):
            best, meets = outcome, tried
        else:
            fails = tried
    return best
