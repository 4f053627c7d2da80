import json
from dataclasses import replace

import pytest

from edgeq.device.snapshot import Snapshot, Thermal
from edgeq.errors import InputError
from edgeq.policy.comparison import compare_with_fixed
from edgeq.policy.memory_budget import footprint_bytes
from edgeq.policy.plant import Plant
from edgeq.policy.profile import Profile
from edgeq.policy.scenarios import BUILT_IN, load_scenario
from edgeq.policy.simulation import simulate, simulate_fixed
from edgeq.policy.target import rungs_holding_target
from edgeq.quality.target import cheapest
from tests.policy.measured import ladder, rung

CARDS = ladder("efficientnet-lite0")
PROFILE = Profile(poll_s=15)  # benchmarks/simulate.py runs the default of 5 s


def scenario(reference, cards=CARDS):
    return load_scenario(str(reference), footprint_bytes(cards[0]), Plant().float_warming_celsius)


@pytest.mark.parametrize(
    "model",
    [
        "efficientnet-lite0",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("resnet18", "segmenter")),
    ],
)
@pytest.mark.parametrize("name", [each for each in BUILT_IN if each != "heatwave"])
def test_the_default_profile_does_as_well_as_the_cheapest_rung_that_holds_the_target(model, name):
    cards = ladder(model)
    rival = cheapest(rungs_holding_target(cards, PROFILE))
    fixed = simulate_fixed(cards, PROFILE, scenario(name, cards), Plant(), rival).summary()
    steered = simulate(cards, PROFILE, scenario(name, cards), Plant()).summary()
    assert steered.energy_wh <= 1.01 * fixed.energy_wh and steered.missed_share <= fixed.missed_share
    assert steered.most_switches_in_an_hour <= 6


def test_a_cut_for_heat_does_not_hide_the_cut_for_the_battery():
    cards = [rung(CARDS, "float"), rung(CARDS, "int8")]
    profile = replace(PROFILE, thermal_hold_celsius=50, battery_last_for_s=12 * 3600)
    decisions = simulate(cards, profile, scenario("long-night"), Plant()).decisions
    purposes = {each.decision.reason.rpartition("% to ")[2] for each in decisions if each.decision.rate_scale}
    assert purposes == {"hold 50 °C.", "last for 12 h."}


def test_a_cut_is_told_with_its_end_and_its_depth():
    profile = replace(PROFILE, battery_last_until_s=6.5 * 3600, poll_s=15)
    outcome = simulate([rung(CARDS, "float"), rung(CARDS, "int8")], profile, scenario("long-night"), Plant())
    (cut,) = outcome.cuts
    slowed = [step for step in outcome.steps if step.given_up]
    assert (cut.from_s, cut.until_s) == (slowed[0].at_s, slowed[-1].at_s)
    assert cut.lowest_rate_scale == pytest.approx(1 - max(step.given_up for step in slowed), abs=0.01)
    lost_s = (1 - outcome.mean_rate(cut)) * (cut.until_s - cut.from_s)
    assert lost_s == pytest.approx(outcome.summary().given_up_share * 24 * 3600, rel=0.01)


@pytest.mark.slow
def test_with_no_goal_a_heatwave_costs_no_more_than_throttling_would():
    fixed = simulate_fixed(CARDS, Profile(), scenario("heatwave"), Plant(), rung(CARDS, "int8")).summary()
    steered = simulate(CARDS, Profile(), scenario("heatwave"), Plant()).summary()
    assert steered.energy_wh <= 1.01 * fixed.energy_wh and steered.missed_share <= fixed.missed_share
    assert steered.throttled_share < fixed.throttled_share / 5


@pytest.mark.parametrize(
    ("name", "goal"),
    [("long-night", {"battery_last_for_s": 8 * 3600}), ("heatwave", {"thermal_hold_celsius": 70})],
)
def test_a_goal_is_met_with_more_answers_than_int8_at_the_best_fixed_rate(name, goal):
    cards = [rung(CARDS, "float"), rung(CARDS, "int8")]
    compared = compare_with_fixed(cards, replace(PROFILE, **goal), scenario(name), Plant())
    steered, int8 = compared.results["adaptive"], compared.results["always int8"]
    assert int8.throttled_share if name == "heatwave" else int8.least_battery_percent == 0
    assert compared.goal_met and not compared.best_fixed_meets_goal
    assert 0 < steered.given_up_share == steered.missed_share
    assert steered.missed_share < compared.results[compared.best_fixed_rate.name].missed_share


def test_a_fixed_rung_that_holds_the_target_wins_whatever_its_divergence():
    compared = compare_with_fixed(
        CARDS, replace(PROFILE, prefer="quality"), scenario("hot-afternoon"), Plant()
    )
    assert compared.best_fixed.name == "always int8" and "always int8" in compared.beaten_by


@pytest.mark.parametrize("noise", [1.5, 4.0])
def test_noisy_sensors_cause_few_switches(noise):
    plant = replace(Plant(), noise_celsius=noise, noise_percent=noise)
    steered = simulate(CARDS, replace(PROFILE, prefer="quality"), scenario("day"), plant).summary()
    assert 0 < steered.most_switches_in_an_hour <= 6


def test_a_recorded_trace_is_replayed_even_when_cut_off(tmp_path):
    readings = [Snapshot(thermal=Thermal(50 if minute < 20 else 85)) for minute in range(60)]
    lines = [json.dumps({"time_s": 60 * minute} | each.to_json()) for minute, each in enumerate(readings)]
    (tmp_path / "trace.jsonl").write_text("\n".join(lines)[:-30])
    switches = simulate(
        CARDS, replace(PROFILE, prefer="quality"), scenario(tmp_path / "trace.jsonl"), Plant()
    ).switches
    assert switches[0].decision.card.name == "float" and 19 * 60 < switches[1].at_s < 30 * 60


def test_a_scenario_file_keeps_what_a_moment_leaves_out(tmp_path):
    path = tmp_path / "night.yaml"
    path.write_text("moments:\n- {at: 0, ambient: 5, plugged_in: off, battery: 40%}\n- {at: 2h}")
    assert [(each.ambient_celsius, each.plugged_in) for each in scenario(path).moments] == [(5, False)] * 2
    path.write_text("moments:\n- {at: 2h}\n- {at: 1h}")
    with pytest.raises(InputError, match="line 3"):
        scenario(path)


def test_one_low_reading_at_the_end_of_a_night_that_is_lasted_raises_no_alarm():
    profile = replace(PROFILE, battery_last_until_s=6.5 * 3600)
    night = simulate(CARDS, profile, scenario("long-night"), replace(Plant(), noise_percent=2.0))
    assert night.summary().least_battery_percent > 10 and not night.unmet


@pytest.mark.slow
def test_a_noisy_sensor_does_not_flap_between_int8_and_the_rung_below_it_under_a_goal():
    cards = ladder("resnet18-with-inner-size")
    day = simulate(cards, Profile(thermal_hold_celsius=70), scenario("heatwave", cards), Plant())
    assert "int8-x0.85" in [switch.decision.card.name for switch in day.switches]
    assert len(day.switches) < 20 and day.summary().peak_celsius <= 70
