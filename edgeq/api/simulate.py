"""A stored model's profile, played through a simulated day beside each fixed rung."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from edgeq.agent.config_loader import load_config
from edgeq.agent.monitor import Monitor
from edgeq.card import Card
from edgeq.files import PathName
from edgeq.policy.comparison import SimulatedComparison, compare_with_fixed
from edgeq.policy.ladder import source_card
from edgeq.policy.memory_budget import footprint_bytes
from edgeq.policy.plant import Plant
from edgeq.policy.profile import Profile
from edgeq.policy.scenarios import Scenario, load_scenario
from edgeq.store.store import Store


@dataclass(frozen=True)
class Simulation:
    cards: Sequence[Card]
    profile: Profile
    scenario: Scenario
    plant: Plant
    comparison: SimulatedComparison

    def to_json(self) -> dict[str, object]:
        compared = self.comparison
        decisions = [
            {
                "at_s": each.at_s,
                "active": each.decision.card.name,
                "reason": each.decision.reason,
                "rate_scale": each.decision.rate_scale,
            }
            for each in compared.steered.decisions
        ]
        return {
            "scenario": self.scenario.name,
            "profile": self.profile.name,
            "plant": asdict(self.plant),
            "decisions": decisions,
            "cuts": [
                asdict(cut) | {"mean_rate": compared.steered.mean_rate(cut)} for cut in compared.steered.cuts
            ],
            "results": {name: asdict(summary) for name, summary in compared.results.items()},
            "holding_target": compared.holding_target,
            "best_fixed": compared.best_fixed.name,
            "beaten_by": compared.beaten_by,
            "goal_met": compared.goal_met,
            "unmet_goals": compared.steered.unmet,
            "best_fixed_rate": compared.best_fixed_rate and compared.best_fixed_rate.name,
        }


def simulate(name: str, *, scenario: PathName = "day", seed: int = 0, **device: Any) -> Simulation:
    settings = load_config(**device)
    cards = Store(settings.state_dir).live(name)[1].cards
    least_hz = settings.model(name).min_rate_hz
    return simulate_cards(cards, Monitor(settings).profile_of(name), str(scenario), seed, least_hz)


def simulate_cards(
    cards: Sequence[Card], profile: Profile, scenario: str, seed: int = 0, least_hz: float = 0
) -> Simulation:
    plant = Plant()
    played = load_scenario(scenario, footprint_bytes(source_card(cards)), plant.float_warming_celsius)
    comparison = compare_with_fixed(cards, profile, played, plant, seed, least_hz)
    return Simulation(cards, profile, played, plant, comparison)
