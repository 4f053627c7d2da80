"""Files that version 1 wrote or took still mean the same. Never edit an example; add one."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

import edgeq
from edgeq.agent.config import Config, ModelConfig
from edgeq.agent.config_file import read_config
from edgeq.errors import InputError
from edgeq.policy.profile_file import load_profile
from edgeq.policy.scenarios import Moment, load_scenario
from edgeq.quantizer.recipe import read_recipe
from edgeq.store.captured import Consent, read_consent
from edgeq.store.control import ask_daemon, socket_address
from tests.endurance.stores import command, forked_daemon, start_agent
from tests.quantizing import quantize
from tests.tiny_models import classifier

EXAMPLES = Path(__file__).with_name("version-1")
READERS = {
    "recipe.yaml": read_recipe,
    "profile.yaml": lambda path: load_profile(str(path)),
    "config.yaml": lambda path: read_config(path, Config(Path()), None),
    "scenario.yaml": lambda path: load_scenario(str(path), 1000, 10),
}


def read(name):
    return READERS[name](EXAMPLES / name)


def fields(value, names):
    return [getattr(value, name) for name in names.split()]


@pytest.mark.parametrize("path", ["version-1/saved-recipe.yaml", "version-2/recipe.yaml"])
def test_a_saved_recipe_gives_the_same_types(tmp_path, path):
    recipe = EXAMPLES.parent / path
    result = quantize(tmp_path, classifier(), "int4", recipe=str(recipe))
    layers = [op for op in result.model.main.operators if len(op.inputs) == 3]
    assert [(op.kind, op.inputs[1].type, op.inputs[0].type) for op in layers] == [
        ("CONV_2D", "float32", "float32"),  # expanded from int8 as the model loads
        ("DEPTHWISE_CONV_2D", "int8", "int8"),
        ("FULLY_CONNECTED", "int8", "int8"),
        ("CONV_2D", "int4", "int8"),
        ("FULLY_CONNECTED", "int8", "float32"),
    ]
    assert result.recipe["version"] == 2 and result.worst_db() > 22


def test_the_recipe_still_builds_what_it_says(tmp_path):
    result = quantize(tmp_path, classifier(), "int8", recipe=str(EXAMPLES / "recipe.yaml"), effort="fast")
    types = {op.kind: op.inputs[1].type for op in result.model.main.operators if len(op.inputs) == 3}
    assert (types["CONV_2D"], types["FULLY_CONNECTED"]) == ("int8", "float32")
    assert [result.recipe[key] for key in ("equalise", "percentile", "sensitive_kl")] == [
        "weights",
        99.9,
        0.25,
    ]


def test_the_profile_means_the_same():
    profile = read("profile.yaml")
    assert fields(profile, "strategy poll_s dwell_s switches_per_hour hysteresis") == [
        "thermal",
        2,
        180,
        6,
        0.2,
    ]
    assert fields(profile, "min_quality target_quality latency_budget_ms") == [0.85, 0.98, 40]
    assert fields(profile, "thermal_limit_celsius thermal_margin_celsius skin_limit_celsius") == [70, 8, 42]
    assert fields(profile, "battery_low_percent battery_critical_percent build_battery_percent") == [
        40,
        15,
        35,
    ]
    assert fields(profile, "memory_low_bytes memory_critical_bytes") == [200e6, 64 << 20]
    assert fields(profile, "build_precisions build_effort") == [("int8", "fp16"), "fast"]


def test_the_configuration_means_the_same():
    config = read("config.yaml")
    assert fields(config, "state_dir sysroot profile") == [Path("/srv/edgeq"), Path("/host"), "solar"]
    assert fields(config, "memory_budget_bytes store_quota_bytes job_memory_bytes") == [256e6, 1e9, 400e6]
    assert fields(config, "job_time_s trial_time_s job_low_priority") == [7200, 60, False]
    assert fields(config, "share_with_group gpu models") == [True, False, {"meter": ModelConfig(50, 64, 30)}]
    assert config.after_switch == ("/usr/local/bin/reload-camera", "--quick")
    assert fields(config.delegates[0], "name options int8_only") == ["npu", {"cache": "vx.bin"}, True]
    assert fields(config.fleet, "name device tags max_transfer_bytes") == ["north", "pi-1", ("roof",), 64e6]


def test_the_scenario_and_the_trace_mean_the_same():
    assert read("scenario.yaml").moments == (Moment(0, 25, 1e9, True, 80), Moment(7200, 45, 1e9, False))
    trace = READERS["scenario.yaml"](EXAMPLES / "trace.jsonl")
    assert trace.moments == (Moment(0, 40, 10_000, True), Moment(60, 45, 9000, False, 70))


@pytest.mark.parametrize("name", READERS)
def test_a_file_of_a_later_version_is_refused(tmp_path, name):
    later = f"version: {3 if name == 'recipe.yaml' else 2}\nnew: 1"
    (tmp_path / name).write_text((EXAMPLES / name).read_text().replace("version: 1", later))
    with pytest.raises(InputError, match="Upgrade edgeq"):
        READERS[name](tmp_path / name)


def test_the_store_is_whole_serves_and_switches(device):
    events = []
    (agent := start_agent(device, events.append)).recover()
    assert not events and agent.monitor.profile.strategy == "thermal"
    assert read_consent(device.state / "models/m/captured") == Consent(16, 60, False)
    for variant in ("fp16", "float"):
        assert command(device, "pin", "m", variant) == 0
        with edgeq.Model("m", device.state) as model:
            assert model.variant == variant and model(np.ones((4, 4, 3), np.float32)).shape == (1, 2)


def test_a_daemon_understands_an_application_of_version_1(device):
    device.sense(celsius=90)  # so that it starts no job
    with forked_daemon(device), socket_address(device.state) as address:
        answers = []
        for request in (EXAMPLES / "requests.jsonl").read_bytes().splitlines(keepends=True):
            with socket.socket(socket.AF_UNIX) as line, line.makefile() as replies:
                line.connect(address)
                line.sendall(request)
                answers.append(json.loads(replies.readline()))
    assert "rate_scale" in answers[0] and answers[2]["models"]["m"]["latency_ms"] == 1.5


def test_the_goals_mean_the_same():
    profile = load_profile(str(EXAMPLES / "goals.yaml"))
    assert fields(profile, "prefer thermal_hold_celsius battery_last_until_s") == ["quality", 70, 23_400]


def test_stored_savings_are_added_to_by_reports_with_counts(device):
    device.sense(celsius=90)
    shutil.copy(EXAMPLES / "savings.json", device.state / "models/m")
    with forked_daemon(device):
        for line in (EXAMPLES / "reports.jsonl").read_text().splitlines():
            answer = ask_daemon(device.state, **json.loads(line))
        model = device.model()
    assert {"rung", "file", "sha256", "backend", "threads", "max_rate_hz", "valid_s", "report_every_s"} < set(
        answer
    )
    assert [model["savings"][key] for key in ("calls", "reused", "cpu_s")] == [1020, 405, 2.031]
    assert (model["errors"], model["applications"]) == (1, 0)
