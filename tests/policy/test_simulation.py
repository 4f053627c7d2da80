import json
from dataclasses import replace

import pytest

from edgeq.device.snapshot import Snapshot, Thermal
from edgeq.errors import InputError
from edgeq.policy.profile import Profile
from edgeq.policy.scenarios import BUILT_IN, load_scenario
from edgeq.policy.simulation import Plant, beats, simulate
from tests.devices import card

CARDS = [
    card("float", 1.0, 1.0, 40_000_000),
    card("int8", 0.99, 0.6, 10_000_000),
    card("dynamic", 0.96, 0.4, 11_000_000),
    card("int4", 0.92, 0.3, 6_000_000),
]
PROFILE = Profile(poll_s=10)


def scenario(reference):
    return load_scenario(str(reference), CARDS[0].bytes, Plant().float_warming_celsius)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("day" in name)) for name in BUILT_IN]
)
def test_adaptive_switches_rarely_and_is_beaten_by_no_fixed_rung(name):
    fixed = [simulate(CARDS, PROFILE, scenario(name), Plant(), fixed=each).summary() for each in CARDS]
    for seed, noise in enumerate((1.5, 4.0)):
        plant = replace(Plant(), noise_celsius=noise, noise_percent=noise)
        steered = simulate(CARDS, PROFILE, scenario(name), plant, seed).summary()
        assert 0 < steered["most_switches_in_an_hour"] <= 6
        assert not [each for each in fixed if beats(each, steered)]
        assert steered["missed_share"] < fixed[0]["missed_share"]


def test_a_recorded_trace_is_replayed_even_when_cut_off(tmp_path):
    readings = [Snapshot(thermal=Thermal(50 if minute < 20 else 85)) for minute in range(60)]
    lines = [json.dumps({"time_s": 60 * minute} | each.to_json()) for minute, each in enumerate(readings)]
    (tmp_path / "trace.jsonl").write_text("\n".join(lines)[:-30])
    switches = simulate(CARDS, PROFILE, scenario(tmp_path / "trace.jsonl"), Plant()).switches
    assert switches[0].decision.card.name == "float" and 19 * 60 < switches[1].at_s < 30 * 60


def test_a_scenario_file_keeps_what_a_moment_leaves_out(tmp_path):
    path = tmp_path / "night.yaml"
    path.write_text("moments:\n- {at: 0, ambient: 5, plugged_in: off, battery: 40%}\n- {at: 2h}")
    assert [(each.ambient_celsius, each.plugged_in) for each in scenario(path).moments] == [(5, False)] * 2
    path.write_text("moments:\n- {at: 2h}\n- {at: 1h}")
    with pytest.raises(InputError, match="line 3"):
        scenario(path)
