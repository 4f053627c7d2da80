"""The figure that is shown is the figure that decides."""

import itertools
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from edgeq.api.tables import card_table
from edgeq.card import MADE_UP, Card
from edgeq.policy.decide import Constraints, decide, pressures_for_strategy
from edgeq.policy.pressure import Conditions, Level, Pressure
from edgeq.policy.profile import PREFERENCES, STRATEGIES, Profile
from edgeq.quality.ranking import cost_for
from edgeq.quality.target import holds_floor, just_misses
from edgeq.quantizer.reporting.advice import advice
from tests.devices import card
from tests.policy.measured import ladder, rung

REAL_LADDERS = sorted(path.stem for path in Path(__file__).with_name("ladders").iterdir())
CALM = Conditions()


def random_ladder(rng):
    metric, samples = rng.choice(["accuracy", "map", "miou"]), rng.choice([12, 50, 500])
    cards = [card("float", cost=1.0, size=4000, quality_low=1.0, peak_memory_bytes=8000)]
    for number in range(rng.randint(1, 6)):
        quality, margin = round(1 - rng.expovariate(50), 4), rng.uniform(0.05, 1) / samples**0.5
        figures = {
            "quality_low": quality - margin,
            "quality_high": min(1, quality + margin),
            "divergence": rng.expovariate(40),
            "scenes": rng.choice([None, 1, samples]),
            "shifted_quality": rng.choice([None, quality - rng.expovariate(20)]),
            "latency_ms": rng.uniform(3, 11),
            "peak_memory_bytes": rng.randint(2000, 9000),
        }
        judged = {"metric": metric, "samples": samples, "worst_condition": "dim light"}
        cards.append(card(f"rung{number}", quality, rng.uniform(0.3, 1.1), **figures, **judged))
    return cards


def random_situation(rng):
    levels = {kind: rng.choice([Level.NONE] * 4 + list(Level)) for kind in ("thermal", "battery", "memory")}
    pressures = {kind: Pressure(kind, level, "it is so") for kind, level in levels.items() if level}
    profile = Profile(
        strategy=rng.choice(list(STRATEGIES)),
        prefer=rng.choice(PREFERENCES),
        target_quality=rng.choice([0.95, 0.98, 0.99, 0.995]),
    )
    return Conditions(pressures=pressures), profile, rng.choice([None, None, 0.4, 0.9])


def shown(cards):
    """Each rung's deciding figure, as read from the table."""
    headings, rows, _ = card_table(cards)
    cells = [dict(zip(headings, row, strict=True)) for row in rows]
    return {
        each["variant"]: float(each["est. quality"]) for each in cells if each["est. quality"] != "unproven"
    }


def assert_one_figure_decides(cards, rng):
    conditions, profile, share = random_situation(rng)
    decision = decide(cards, conditions, profile, Constraints("float", affordable_share=share, goal="last"))
    chosen, figures = decision.card, shown(cards)
    assert holds_floor(chosen, profile.min_quality)

    kinds = [pressure.kind for pressure in pressures_for_strategy(conditions, profile)]
    # Under a strategy for memory or latency, and no goal, that is all that "cheaper" means.
    is_single_minded = kinds and share is None and profile.strategy in ("memory", "performance")
    costs = [cost_for(kind, cards) for kind in (kinds if is_single_minded else ["battery", *kinds])]
    for other in cards:
        is_better = figures.get(other.name, 0) > figures.get(chosen.name, 1)
        if is_better and all(cost.of(other) < cost.of(chosen) for cost in costs):
            assert not holds_floor(other, profile.min_quality), (other.name, decision.reason)

    for target, figure in re.findall(r"holds quality ([\d.]+) \(([\d.]+)\)", decision.reason):
        assert float(target) <= float(figure) == figures[chosen.name]
    for figure, floor in re.findall(r"keeps ([\d.]+) .*? under the floor of (0\.\d+)", decision.reason):
        assert float(figure) < float(floor)
    for target, name in re.findall(r"target_quality of ([\d.]+) would run ([^,]+),", decision.reason):
        assert decide(cards, conditions, replace(profile, target_quality=float(target))).card.name == name


@pytest.mark.parametrize("name", REAL_LADDERS)
def test_no_rung_of_a_real_ladder_runs_while_another_is_shown_as_better_and_cheaper(name):
    rng, cards = random.Random(0), ladder(name)
    for _ in range(200):
        assert_one_figure_decides(cards, rng)


def test_no_rung_of_a_random_ladder_runs_while_another_is_shown_as_better_and_cheaper():
    rng = random.Random(0)
    for _ in range(3000):
        assert_one_figure_decides(random_ladder(rng), rng)


def test_the_report_advises_the_rung_that_the_daemon_runs():
    rng = random.Random(0)
    for cards, target in itertools.product([random_ladder(rng) for _ in range(100)], (0.97, 0.99)):
        name = decide(cards, CALM, Profile(target_quality=target)).card.name
        assert advice(cards, target, 0.9)[0].startswith(
            "Keep the source" if name == "float" else f"Take {name},"
        )


def test_a_detector_runs_its_raised_int8_and_the_reason_prices_a_lower_target():
    cards = ladder("detector")
    int8, decision = rung(cards, "int8"), decide(cards, CALM, Profile())
    assert just_misses(int8.judged, 0.99) and not just_misses(int8.judged, 0.98)
    assert decision.card.name == "mixed8_16" and decision.card.cpu_ms <= 1.15 * int8.cpu_ms
    assert "A target_quality of 0.981 would run int8, with 88% of the CPU time" in decision.reason


def test_a_card_of_an_earlier_release_gets_an_estimate_and_keeps_its_quality():
    dynamic = rung(ladder("detector-before-scenes"), "dynamic").to_json()
    assert (round(dynamic["quality"], 3), dynamic["estimated_quality"]) == (0.973, 0.99)
    assert Card.from_json(dynamic | {"estimated_quality": 0.5}).estimated_quality == 0.99


def test_many_labels_outweigh_the_divergence_and_few_do_not():
    def estimate(margin):
        interval = {"quality_low": 0.96 - margin, "quality_high": min(1, 0.96 + margin)}
        return card("int8", 0.96, divergence=0.01, **interval).estimated_quality

    assert estimate(0.002) < 0.963 and estimate(0.1) > 0.99


def test_a_divergence_that_the_interval_refutes_does_not_flatter_a_rung():
    int8 = replace(rung(ladder("segmenter"), "int8"), metric="accuracy")
    assert int8.estimated_quality == pytest.approx(int8.quality, abs=0.001)


def test_one_scene_counts_for_less_but_a_good_int8_still_runs():
    cards = ladder("efficientnet-lite0")
    int8 = replace(rung(cards, "int8"), divergence=0.02, quality_low=0.0, shifted_quality=0.99, scenes=1)
    assert int8.estimated_quality < replace(int8, quality_low=0.01, scenes=50).estimated_quality

    def runs(**figures):
        return decide([rung(cards, "float"), replace(int8, **figures)], CALM, Profile()).card.name

    assert runs() == "int8"
    assert runs(divergence=0.1) == runs(scenes=50) == runs(quality_basis=MADE_UP) == "float"


def test_the_floor_applies_to_the_worst_condition_and_the_reason_and_the_table_name_it():
    cards = ladder("efficientnet-lite0")
    int8 = replace(rung(cards, "int8"), shifted_quality=0.8996, worst_condition="dim light", scenes=1)
    hot = Conditions(pressures={"thermal": Pressure("thermal", Level.EMERGENCY, "it is hot")})
    for conditions in (CALM, hot):
        decision = decide([rung(cards, "float"), int8], conditions, Profile())
        assert decision.card.name == "float"
        assert "int8 is cheaper, but keeps 0.899 (dim light), under the floor of 0.9." in decision.reason
    _, (row,), caption = card_table([int8])
    assert "0.899 (dim light)" in row and "50 labels, 1 scene." in caption
