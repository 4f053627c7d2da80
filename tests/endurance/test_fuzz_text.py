"""Mangled recipes, profiles, configurations, scenarios and sensors give an answer or a short refusal."""

import json
import re
from pathlib import Path

import pytest

from edgeq.agent.config import Config
from edgeq.agent.config_file import read_config
from edgeq.device.probe import Probe
from edgeq.device.snapshot import Snapshot
from edgeq.policy.building import obstacle_to_building
from edgeq.policy.decide import decide
from edgeq.policy.pressure import assess
from edgeq.policy.profile import Profile
from edgeq.policy.profile_file import load_profile
from edgeq.policy.scenarios import load_scenario
from edgeq.quantizer.recipe import read_recipe
from tests.devices import BATTERY, COOL_BOARD, ZONE, card, lay_out
from tests.endurance.fuzzing import fuzz, mangle_words, words_of
from tests.endurance.scale import rounds

EXAMPLES = Path(__file__).parents[1] / "stability/version-1"
AT_ONCE = 4  # mangled sensor files in one reading
CARDS = [card("float"), card("int8", 0.97, 0.4)]
BOARD = COOL_BOARD | {
    f"{ZONE}/trip_point_0_type": "passive",
    f"{ZONE}/trip_point_0_temp": 80000,
    f"{BATTERY}/type": "Battery",
    f"{BATTERY}/status": "Discharging",
    f"{BATTERY}/capacity": 60,
    f"{BATTERY}/voltage_now": 3900000,
    f"{BATTERY}/current_now": -200000,
    f"{BATTERY}/temp": 300,
    "proc/stat": "cpu 10 0 10 80 0 0 0 0",
    "proc/loadavg": "0.5 0.4 0.3 1/100 200",
    "proc/self/cgroup": "0::/a",
    "proc/pressure/memory": "some avg10=1.00 avg60=0.00\nfull avg10=0.00 avg60=0.00",
    "proc/device-tree/model": "Raspberry Pi 4 Model B",
    "sys/fs/cgroup/a/memory.max": 900000000,
    "sys/fs/cgroup/a/memory.current": 100000000,
    "sys/fs/cgroup/a/cpu.max": "150000 100000",
    "sys/devices/system/cpu/online": "0-1",
    "sys/devices/platform/soc/soc:firmware/get_throttled": "50005",
    "var/lib/nvpmodel/status": "pmode:0001",
    "commands/termux-battery-status": '{"percentage": 50, "status": "DISCHARGING", "temperature": 30.5}',
}


def use_profile(path):
    profile, snapshot = load_profile(str(path)), Snapshot()
    assert decide(CARDS, assess(snapshot, profile, 0), profile).card in CARDS


def use_scenario(path):
    scenario = load_scenario(str(path), 1000, 10)
    json.dumps(scenario.at(scenario.duration_s / 2)[1:], allow_nan=False)


READERS = {
    "recipe.yaml": lambda path: read_recipe(path).layer_settings("conv", "CONV_2D"),
    "profile.yaml": use_profile,
    "config.yaml": lambda path: read_config(path, Config(path.parent), None),
    "scenario.yaml": use_scenario,
    "trace.jsonl": use_scenario,
}


@pytest.mark.parametrize("name", READERS)
def test_a_mangled_file_is_read_or_refused(tmp_path, name):
    entries = re.split(r"(?m)^(?=\w)", (EXAMPLES / name).read_text())[1:] or [(EXAMPLES / name).read_text()]

    def make(chance):
        (text,) = chance.choices(entries, [len(each) ** 0.5 for each in entries])  # one top-level key
        (tmp_path / name).write_bytes(mangle_words(words_of(text), chance))
        return tmp_path / name

    assert set(fuzz(rounds(300), make, READERS[name])) == {"read", "refused"}


def test_a_mangled_sensor_is_unknown_or_plausible(tmp_path):
    lay_out(tmp_path, BOARD)
    mangled = []

    def make(chance):
        for name in mangled:
            (tmp_path / name).write_text(str(BOARD[name]))
        mangled[:] = chance.sample(sorted(BOARD), AT_ONCE)
        for name in mangled:
            (tmp_path / name).write_bytes(mangle_words(words_of(str(BOARD[name])), chance))
        return tmp_path

    def read(root):
        snapshot, profile = Probe(root)._read_all(), Profile()  # `read` hides a fault on its own thread
        json.dumps(snapshot.to_json(), allow_nan=False)
        assert 0 <= (snapshot.battery.percent or 0) <= 100 and -60 <= (snapshot.thermal.celsius or 0) <= 150
        assert (snapshot.memory.available_bytes or 0) >= 0 and (snapshot.cpu.cores or 1) >= 1
        obstacle_to_building(snapshot, conditions := assess(snapshot, profile, 0), profile)
        assert decide(CARDS, conditions, profile).card in CARDS

    assert set(fuzz(rounds(100), make, read)) == {"read"}
