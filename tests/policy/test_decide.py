from dataclasses import replace

import pytest

from edgeq.device.snapshot import Battery, Cpu, Memory, Npu, Snapshot, Thermal
from edgeq.policy.building import obstacle_to_building, wanted_precisions
from edgeq.policy.decide import Constraints, decide
from edgeq.policy.dwell import SwitchHistory, apply_dwell
from edgeq.policy.ladder import clearly_cheaper_or_source, ladder_of
from edgeq.policy.memory_budget import share_budget
from edgeq.policy.pressure import Conditions, Level, assess
from edgeq.policy.profile import STRATEGIES, Profile
from edgeq.quality.ranking import best_quality
from tests.devices import card

FLOAT = card("float", 1.0, 1.0, 4000)
INT8 = card("int8", 0.99, 0.6, 1000)
PRUNED = card("dynamic", 0.92, 0.3, 1200)
INT4 = card("int4", 0.96, 1.5, 500)
BROKEN = card("mixed4_8", 0.5, 0.1, 100)
CARDS = [FLOAT, INT8, PRUNED, INT4, BROKEN]
HOT = Snapshot(thermal=Thermal(84, throttled=True))
WARM = Snapshot(thermal=Thermal(70))
EMPTY = Snapshot(battery=Battery(5, False))
SQUEEZED = Snapshot(memory=Memory(4 * 10**9, 50 * 10**6))


def choice(snapshot, cards=CARDS, constraints=None, **settings):
    profile = Profile(prefer="quality", **settings)
    return decide(cards, assess(snapshot, profile), profile, constraints)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("adaptive", [FLOAT, INT8, PRUNED, PRUNED, INT4]),
        ("thermal", [FLOAT, INT8, PRUNED, FLOAT, FLOAT]),
        ("battery", [FLOAT, FLOAT, FLOAT, PRUNED, FLOAT]),
        ("memory", [FLOAT, FLOAT, FLOAT, FLOAT, INT4]),
        ("performance", [INT8] * 5),
    ],
)
def test_each_strategy_trades_quality_for_the_cost_of_its_own_pressure(strategy, expected):
    assert [
        choice(each, strategy=strategy).card for each in (Snapshot(), WARM, HOT, EMPTY, SQUEEZED)
    ] == expected


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_strategy_goes_below_the_floor(strategy):
    everything = Snapshot(thermal=HOT.thermal, battery=EMPTY.battery, memory=SQUEEZED.memory)
    assert choice(everything, strategy=strategy, min_quality=0.95).card.quality >= 0.95
    # The price of quality alone rules those out. This one is nearly free, so only the floor can.
    tempting = card("tiny", 0.99, 0.01, 10, shifted_quality=0.94)
    assert choice(everything, [*CARDS, tempting], strategy=strategy, min_quality=0.93).card == tempting
    assert choice(everything, [*CARDS, tempting], strategy=strategy, min_quality=0.95).card != tempting


def test_a_quantized_rung_that_is_slower_is_not_used_against_heat():
    decision = choice(HOT, [FLOAT, INT4])
    assert (decision.card, decision.rate_scale) == (FLOAT, 0.5)
    assert "throttled at 84 °C" in decision.reason and "lower the inference rate" in decision.reason


def test_measured_energy_outranks_cpu_time():
    cards = [replace(FLOAT, energy_mj=10), replace(INT8, energy_mj=12), replace(INT4, energy_mj=4)]
    assert choice(EMPTY, cards).card.name == "int4"


def test_a_charging_battery_is_no_pressure():
    assert choice(Snapshot(battery=Battery(3, True))).card == FLOAT


def test_the_latency_budget_follows_what_the_application_really_sees():
    assert choice(Snapshot(), latency_budget_ms=12).card == FLOAT
    assert (
        choice(Snapshot(), constraints=Constraints("float", slowdown=1.5), latency_budget_ms=12).card == INT8
    )
    assert "No rung meets the latency budget" in choice(Snapshot(), latency_budget_ms=1).reason


def test_rungs_whose_intervals_overlap_are_ranked_by_divergence():
    lucky = card("int4", 1.0, quality_low=0.9, divergence=0.2)
    assert best_quality([lucky, INT8]) == INT8


def test_a_rung_that_is_beaten_on_every_figure_is_off_the_ladder():
    assert ladder_of([FLOAT, INT8, card("int16", 0.98, 2.0, 1100)]) == [FLOAT, INT8]


def test_quality_on_made_up_inputs_is_marked_in_the_reason():
    assert "made-up" in choice(HOT, [FLOAT, replace(INT8, quality_basis="made-up inputs")]).reason


def test_a_rising_temperature_is_a_pressure_before_a_steady_one_is():
    def level_after(readings):
        conditions = Conditions()
        for step, celsius in enumerate(readings):
            conditions = assess(Snapshot(thermal=Thermal(celsius)), Profile(), step * 5, conditions)
        return conditions.level("thermal")

    assert level_after([66] * 21) is Level.NONE
    assert level_after(range(46, 67)) is Level.HIGH


def test_a_level_holds_until_its_pressure_has_clearly_eased():
    conditions, levels = Conditions(), []
    for percent in (51, 49, 52, 55, 61):
        conditions = assess(Snapshot(battery=Battery(percent, False)), Profile(), 0, conditions)
        levels.append(conditions.level("battery"))
    assert levels == [0, 1, 1, 1, 0]


def test_the_dwell_time_holds_a_rung_and_an_emergency_overrides_it():
    _, history = apply_dwell(choice(WARM), FLOAT, SwitchHistory(), Profile(), 0)
    assert apply_dwell(choice(Snapshot()), INT8, history, Profile(), 10)[0].card == INT8
    assert apply_dwell(choice(HOT), INT8, history, Profile(), 10)[0].card == PRUNED
    assert apply_dwell(choice(Snapshot()), INT8, history, Profile(), 901)[0].card == FLOAT


def test_the_model_that_loses_least_gives_way_to_the_memory_budget():
    choices = {"sturdy": [FLOAT, INT8], "fragile": [FLOAT, card("int8", 0.91, size=1000)]}
    wanted = dict.fromkeys(choices, FLOAT)
    assert share_budget(wanted, choices, 8000) == {}
    assert share_budget(wanted, choices, 6000) == {"sturdy": 1000}
    assert choice(Snapshot(), constraints=Constraints(memory_cap_bytes=1000)).card == INT8
    assert "No rung fits" in choice(Snapshot(), constraints=Constraints(memory_cap_bytes=10)).reason


def test_the_tier_orders_the_building():
    def first(total, npus=(), has_samples=True):
        snapshot = Snapshot(cpu=Cpu(cores=4, features=("asimddp",)), memory=Memory(total, total), npus=npus)
        return wanted_precisions(snapshot, Conditions(), Profile(), has_samples)[0]

    assert [first(8e9), first(4e9), first(5e8)] == ["mixed8_16", "int8", "mixed4_8"]
    assert first(8e9, npus=(Npu("any", True, ""),)) == "int8"
    assert first(4e9, has_samples=False) == "dynamic"


def test_a_hot_or_nearly_empty_device_builds_nothing_under_any_strategy():
    profile = Profile(strategy="performance")
    obstacles = [
        obstacle_to_building(each, assess(each, profile), profile) for each in (HOT, EMPTY, Snapshot())
    ]
    assert [bool(each) for each in obstacles] == [True, True, False]


@pytest.mark.parametrize(
    ("source_cost", "share", "is_worth_it"), [(1, 0.85, True), (1, 0.95, False), (0.003, 0.5, False)]
)
def test_a_program_leaves_its_own_model_only_for_a_clear_saving(source_cost, share, is_worth_it):
    cards = [card("float", cost=source_cost), card("int8", 0.999, cost=source_cost * share)]
    assert clearly_cheaper_or_source(cards) == cards[: 1 + is_worth_it]
