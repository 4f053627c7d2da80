"""add, status, pin, unpin, remove and run --once, with no daemon."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edgeq.cli.main import main
from edgeq.files import sha256_of
from edgeq.store.store import Store
from tests.broker import Broker
from tests.devices import Device
from tests.policy.measured import ladder, rung
from tests.tiny_models import write_classifier, write_samples


def command(device, *words):
    return main([*map(str, words), "--config", str(device.config)])


def test_a_ladder_is_measured_and_a_cool_device_runs_the_source(device, stocked):
    model = device.json("run", "--once")["models"]["m"]
    assert device.variant() == "float" and "No pressure" in model["reason"]
    assert device.current().read_bytes() == stocked.source.read_bytes()
    cards = device.cards()
    assert cards["int8"]["bytes"] < cards["fp16"]["bytes"] < cards["float"]["bytes"]
    assert all(each["latency_ms"] > 0 and each["peak_memory_bytes"] > 0 for each in cards.values())
    assert cards["float"]["delegated_share"] > 0.5 and cards["float"]["energy_mj"] is None


def test_adding_the_same_thing_again_builds_nothing(device, stocked, monkeypatch):
    monkeypatch.delattr("edgeq.agent.building.queue.run_job")
    assert command(device, "add", "m", stocked.source, "--data", stocked.samples) == 0
    assert command(device, "add", "twin", stocked.source, "--data", stocked.samples) == 0
    assert device.cards("twin") == device.cards() == stocked.cards()


def test_short_memory_moves_the_link_to_a_smaller_rung(device):
    device.sense(available_kb=40_000)
    assert command(device, "run", "--once") == 0
    model, cards = device.model(), device.cards()
    assert cards[model["active"]]["peak_memory_bytes"] < cards["float"]["peak_memory_bytes"]
    assert device.current().stat().st_size == cards[model["active"]]["bytes"]
    assert "41 MB of memory" in model["reason"]


def test_a_pin_holds_under_pressure_until_it_is_lifted(device):
    device.sense(available_kb=40_000)
    assert command(device, "pin", "m", "FP16") == command(device, "run", "--once") == 0
    assert device.variant() == "fp16" and "Pinned" in device.model()["reason"]
    assert command(device, "unpin", "m") == 0
    assert device.variant() == "int8"


def test_the_source_can_be_pinned_by_that_word(device):
    assert command(device, "pin", "m", "Source") == 0
    assert device.model()["pinned"] == "float"


def test_removing_leaves_nothing(device):
    assert command(device, "remove", "m") == 0
    assert list((device.state / "models").iterdir()) == []


def test_the_after_switch_command_gets_the_facts_as_plain_text(device, tmp_path):
    script = f'echo "$EDGEQ_MODEL $EDGEQ_VARIANT $EDGEQ_PATH" >> {tmp_path}/switches'
    device.configure(f"after_switch: {json.dumps(['sh', '-c', script])}")
    assert command(device, "run", "--once") == command(device, "pin", "m", "int8") == 0
    assert (tmp_path / "switches").read_text() == f"m int8 {device.current()}\n"


def test_models_share_one_memory_budget(device, stocked):
    assert command(device, "add", "twin", stocked.source, "--data", stocked.samples) == 0
    peaks = {name: each["peak_memory_bytes"] for name, each in device.cards().items()}
    device.configure(f"memory_budget: {peaks['float'] + peaks['int8']}")
    assert command(device, "run", "--once") == 0
    assert (
        peaks[device.model()["active"]] + peaks[device.model("twin")["active"]]
        <= peaks["float"] + peaks["int8"]
    )
    assert "memory budget" in device.model()["reason"] + device.model("twin")["reason"]


def test_bad_input_exits_2_and_leaves_the_store_as_it_was(device, stocked, tmp_path, capsys):
    (tmp_path / "cut.tflite").write_bytes(stocked.source.read_bytes()[:5000])
    np.savez(tmp_path / "wrong.npz", x=np.zeros((9, 5, 5, 3), np.float32))
    (tmp_path / "typo.yaml").write_text("stratgy: battery")
    before = device.files()
    for words, cause in [
        (("add", "m", tmp_path / "cut.tflite"), "cut.tflite"),
        (("add", "m", stocked.source, "--data", tmp_path / "wrong.npz"), "5×5×3"),
        (("add", "m", stocked.source, "--data", tmp_path / "absent"), "no such file"),
        (("add", "m", stocked.source, "-p", "int8"), "--data"),
        (("add", "../m", stocked.source), "cannot name"),
        (("remove", ".."), "cannot name"),
        (("remove", "\x1b[2J*"), "\\x1b"),
        (("pin", "n", "int8"), "no model"),
        (("add", "n", stocked.source, "--image-std", "0"), "not above zero"),
        (("pin", "m", "itn8"), "Did you mean 'int8'"),
        (("run", "--once", "--profile", tmp_path / "typo.yaml"), "Did you mean 'strategy'"),
    ]:
        assert command(device, *words) == 2
        assert cause in capsys.readouterr().err
    assert device.files() == before


@pytest.mark.parametrize("words", [["status"], ["run", "--once"], ["unpin", "m"]])
def test_a_misspelt_model_in_the_configuration_is_pointed_out(device, capsys, words):
    device.configure("models: {m: {latency_budget: 9s}, mm: {latency_budget: 5ms}}")
    assert command(device, *words) == 0
    (note,) = (line for line in capsys.readouterr().out.splitlines() if "not in the store" in line)
    assert "'mm'" in note and "Did you mean 'm'?" in note


def test_a_store_from_a_newer_version_is_refused_untouched(device, stocked, capsys):
    (device.state / "store.json").write_text('{"version": 2}')
    before = device.files()
    for words in (["status"], ["run", "--once"], ["run"], ["remove", "m"], ["add", "n", stocked.source]):
        assert command(device, *words) == 2
        assert "Upgrade edgeq" in capsys.readouterr().err
    assert device.files() == before


@pytest.mark.parametrize("record", ["store.json", "models/m/model.json"])
def test_a_record_whose_version_rots_is_mended(device, record):
    path = device.state / record
    path.write_text(path.read_text().replace('"version": 1', '"version": 3'))
    assert command(device, "run", "--once") == 0
    assert json.loads(path.read_text())["version"] == 1 and device.variant() == "float"


def test_samples_are_closed_to_other_users(device):
    (samples,) = device.state.glob("models/m/releases/*/samples")
    assert [path.stat().st_mode & 0o077 for path in (samples, *samples.iterdir())] == [0, 0]


@pytest.mark.parametrize(
    "victim", ["model.json", "releases/*/origin.json", "releases/*/source.tflite", "current.tflite"]
)
def test_a_damaged_file_is_restored_from_the_others(device, stocked, victim):
    (path,) = (device.state / "models/m").glob(victim)
    content = path.read_bytes()
    path.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
    assert command(device, "run", "--once") == 0
    assert device.cards() == stocked.cards()
    (source,) = device.state.glob("models/m/releases/*/source.tflite")
    assert sha256_of(source) == sha256_of(device.current()) == sha256_of(stocked.source)


def test_the_quota_refuses_a_model_that_cannot_fit(device, tmp_path, capsys):
    assert command(device, "pin", "m", "int8") == 0
    device.configure("store_quota: 400kB")
    other = write_classifier(tmp_path / "other.tflite", seed=1)
    assert command(device, "add", "other", other, "--data", write_samples(tmp_path / "x.npz")) == 1
    assert "store_quota" in capsys.readouterr().err
    assert {"float", "int8"} <= set(device.cards()) and device.model("other") is None


def test_simulate_plays_the_real_cards_and_draws_them(device, tmp_path, capsys):
    # The tiny model's rungs differ by 130 kB of memory, so a little noise leaves nothing worth a switch.
    # The store gets the cards that were measured for a real model.
    release, measured = (store := Store(device.state)).live("m")[1], ladder("efficientnet-lite0")
    variants = {name: replace(each, cards=(rung(measured, name),)) for name, each in release.variants.items()}
    store.save_release("m", replace(release, variants=variants))
    # By default the smallest rung already runs, and a squeeze leaves nothing to switch to.
    (profile := tmp_path / "exact.yaml").write_text("extends: adaptive\nprefer: quality")
    words = ("simulate", "m", "--scenario", "memory-squeeze", "--profile", profile)
    assert command(device, *words, "--json", "--plot", tmp_path / "day.svg") == 0
    played = json.loads(capsys.readouterr().out)
    first, squeezed, *_, last = (each["active"].partition("@")[0] for each in played["decisions"])
    assert first == last == "float" != squeezed
    assert "always int8" in (plot := (tmp_path / "day.svg").read_text()) and "made-up" not in plot


def test_simulate_says_when_quality_comes_from_made_up_inputs(device, capsys):
    release = (store := Store(device.state)).live("m")[1]
    variant = release.variants["float"]
    made_up = replace(variant, cards=(replace(variant.cards[0], quality_basis="made-up inputs"),))
    store.save_release("m", replace(release, variants={"float": made_up}))
    assert command(device, "simulate", "m", "--scenario", "memory-squeeze", "--profile", "battery") == 0
    assert "made-up inputs" in capsys.readouterr().out.splitlines()[0]


def test_doctor_finds_a_damaged_variant_and_changes_nothing(device):
    next(device.state.glob("models/m/releases/*/int8-*.tflite")).write_bytes(b"rot")
    before, done = device.files(), device.run("doctor", "--json")
    verdicts = {each["part"]: each["verdict"] for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, verdicts["m"], verdicts["runtime"], verdicts["battery"]) == (
        1,
        "broken",
        "ok",
        "limited",
    )
    assert device.files() == before


def test_no_command_of_the_agent_loads_numpy(device):
    script = (
        "import sys; from edgeq.cli.main import main; sys.exit(main(sys.argv[1:]) or 'numpy' in sys.modules)"
    )
    for words in (["run", "--once"], ["status"], ["probe"]):
        subprocess.run([sys.executable, "-c", script, *words, "--config", device.config], check=True)


@pytest.mark.slow
def test_the_demo_builds_a_ladder_and_plays_a_day(tmp_path, capsys):
    assert main(["demo", "--json", "--sysroot", str(Device(tmp_path).board)]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert {"float", "int8"} <= {each["name"] for each in shown["variants"]}
    day, night = shown["simulations"]
    assert day["results"]["adaptive"]["energy_wh"] <= 1.01 * day["results"]["always int8"]["energy_wh"]
    assert night["goal_met"] and night["results"]["always int8"]["least_battery_percent"] == 0
    assert min(cut["lowest_rate_scale"] for cut in night["cuts"]) > 0.1
    assert shown["program"]["same_digits"] > 0.99 * shown["program"]["digits"]
    assert all(each["metrics"]["models"]["meter"]["active"] for each in shown["decisions"])


@pytest.mark.slow
def test_the_demo_shows_a_goal_first_and_a_day_without_one_after_it(tmp_path, capsys):
    assert main(["demo", "--sysroot", str(Device(tmp_path).board)]) == 0
    night, day = capsys.readouterr().out.split("A simulated day")
    assert "The profile meets its goal" in night and "gains nothing" not in night
    assert "on average. Its lowest is" in night
    assert "the best fixed rung" in day and "its goal" not in day
    assert "of the CPU time, and read" in day.splitlines()[-1]


def test_doctor_finds_settings_for_a_model_that_is_not_there(device):
    device.configure("models: {mm: {latency_budget: 50ms}}")
    assert "Did you mean 'm'?" in device.run("doctor").stdout


def test_doctor_fails_when_the_broker_does(device, tmp_path, capsys):
    with Broker(tmp_path) as broker:
        assert command(device, "doctor", "--broker", broker.url) == 0
    assert command(device, "doctor", "--broker", broker.url) == 1
    assert f"broken   broker: {broker.url} fails" in capsys.readouterr().out
