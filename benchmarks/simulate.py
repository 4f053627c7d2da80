"""Each scenario's figures for stored models: the profile beside its best rivals. All of it is simulated.

python benchmarks/simulate.py STATE_DIR NAME...

Exits 1 if the default profile takes over 1% more energy than the cheapest fixed rung that holds the target
or misses more frames, or if a goal is not met with more answers than int8 at the best fixed rate.
"""

import sys
from dataclasses import replace
from pathlib import Path

from edgeq.api.simulate import simulate_cards
from edgeq.policy.profile import Profile
from edgeq.policy.scenarios import BUILT_IN
from edgeq.policy.target import rungs_holding_target
from edgeq.quality.target import cheapest
from edgeq.store.store import Store

GOALS = {
    "long-night": replace(Profile(), battery_last_until_s=6.5 * 3600),
    "heatwave": replace(Profile(), thermal_hold_celsius=70),
}


def default_rows(cards):
    rival = f"always {cheapest(rungs_holding_target(cards, Profile())).name}"
    for scenario in BUILT_IN:
        results = simulate_cards(cards, Profile(), scenario).comparison.results
        ours, theirs = results["adaptive"], results[rival]
        holds = ours.energy_wh <= 1.01 * theirs.energy_wh and ours.missed_share <= theirs.missed_share
        yield (
            holds,
            (
                f"{scenario:<15}{ours.energy_wh:6.1f} Wh, {ours.missed_share:7.3%} missed, "
                f"quality {ours.quality:.3f}"
                f" | {rival}: {theirs.energy_wh:6.1f} Wh, {theirs.missed_share:7.3%} missed"
            ),
        )


def goal_rows(cards):
    for scenario, profile in GOALS.items():
        compared = simulate_cards(cards, profile, scenario).comparison
        ours, rival = compared.results["adaptive"], compared.best_fixed_rate.name
        theirs = compared.results[rival]
        yield (
            compared.goal_met and ours.missed_share < theirs.missed_share,
            (
                f"{scenario + ', goal':<17}answers {1 - ours.missed_share:.1%}, peak {ours.peak_celsius} °C, "
                f"least charge {ours.least_battery_percent}%, quality {ours.quality:.3f}"
                f" | {rival}: answers {1 - theirs.missed_share:.1%}"
            ),
        )


def main(state_dir, *names):
    missed = False
    for name in names:
        cards = Store(Path(state_dir)).live(name)[1].cards
        print(name)
        for holds, row in (*default_rows(cards), *goal_rows(cards)):
            print(f"  {'ok  ' if holds else 'MISS'} {row}")
            missed |= not holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
