import threading

import pytest

from edgeq.api.fleet import deploying
from edgeq.files import sha256_of
from edgeq.fleet.device import download
from edgeq.fleet.operator.uploads import Uploads
from edgeq.fleet.orders import Desired
from tests.broker import wait_for
from tests.fleet.pretend import write_model
from tests.fleet.site import finish


@pytest.fixture
def old(tmp_path):
    return write_model(tmp_path / "old.tflite", seed=1)


@pytest.fixture
def new(tmp_path):
    return write_model(tmp_path / "new.tflite", size=700_000, seed=2)


def deploy(site, model, *options):
    return site.fleet("deploy", "meter", model, "--no-check", "--json", *options)


def live(devices):
    return {device.live_sha256("meter") for device in devices}


def building(devices):
    return [device for device in devices if len(device.log("stage")) == 2]


def test_a_good_model_reaches_every_device_in_waves_with_its_samples_and_profile(site, new, tmp_path):
    devices = [site.device(f"pi-{number}") for number in range(4)]
    (data := tmp_path / "samples.NPZ").write_bytes(b"samples")
    ran = deploy(site, new, "--data", data, "--waves", "1,50,100", "--profile", "battery")
    assert (ran.code, ran.json["counts"]) == (0, {"live": 4})
    assert sorted(outcome["wave"] for outcome in ran.json["devices"].values()) == [1, 2, 3, 3]
    assert live(devices) == {sha256_of(new)}
    for device in devices:
        wait_for(lambda: not (device.folder / "fleet/transfers").exists())  # noqa: B023
        assert wait_for(lambda: device.log("set_profile")) == [["set_profile", "battery"]]  # noqa: B023
        assert device.log("stage") == [["stage", "meter", sha256_of(data)]]


def test_quality_that_was_measured_on_made_up_inputs_is_marked(site, old, new, tmp_path):
    site.device("pi-1")
    assert "0.990 on made-up inputs" in site.fleet("deploy", "meter", old, "--no-check").out
    (data := tmp_path / "samples.npz").write_bytes(b"samples")
    shown = site.fleet("deploy", "meter", new, "--no-check", "--data", data).out
    assert "0.990" in shown and "made-up" not in shown
    changes = site.fleet("history", "--json").json["changes"]
    assert [each["devices"]["pi-1"]["quality_basis"] for each in changes] == ["made-up inputs", "agreement"]


@pytest.mark.parametrize(
    ("figures", "options", "cause"),
    [
        ({"quality": 0.91}, (), "Quality is 0.910 on made-up inputs"),
        ({"latency_ms": 9.0}, ("--max-latency", "8ms"), "over the gate of 8 ms"),
        ({"latency_ms": 50.0}, (), "2× the live 5 ms"),
    ],
)
def test_a_model_that_misses_a_gate_stops_at_the_first_wave(site, old, tmp_path, figures, options, cause):
    devices = [site.device(f"pi-{number}") for number in range(3)]
    deploy(site, old, "--waves", "100")
    ran = deploy(site, write_model(tmp_path / "bad.tflite", **figures), *options)
    assert (ran.code, ran.json["status"], ran.json["counts"]) == (1, "halted", {"not sent": 2, "rejected": 1})
    assert cause in ran.json["reason"]
    assert live(devices) == {sha256_of(old)} and len(building(devices)) == 1


def test_a_rollout_that_tolerates_every_failure_goes_on_after_one_of_one(site, tmp_path):
    for name in ("pi-1", "pi-2"):
        site.device(name)
    ran = deploy(site, write_model(tmp_path / "bad.tflite", quality=0.5), "--max-failures", "100%")
    assert (ran.json["status"], ran.json["counts"]) == ("done", {"rejected": 2})
    assert "It has no model 'meter'" in site.fleet("list").out
    assert 'edgeq_missing_models{device="pi-1",fleet="default"} 1.0' in site.fleet("prometheus").out


def test_a_deploy_says_what_follows_from_the_failures_that_it_tolerated(site, old, new, tmp_path):
    device, lenient = site.device("pi-1"), ("--no-check", "--max-failures", "1")
    assert "No device runs it" not in site.fleet("deploy", "meter", old, *lenient).out
    refused = site.fleet("deploy", "meter", write_model(tmp_path / "bad.tflite", quality=0.5), *lenient)
    assert "is 100%, so no failure halts" in refused.err
    assert "No device runs it, yet it stays desired" in refused.out
    device.hold.touch()
    late = site.fleet("deploy", "meter", new, *lenient, "--timeout", "2")
    assert "ran out of time go on" in late.out
    device.hold.unlink()
    wait_for(lambda: live([device]) == {sha256_of(new)})


def test_a_halt_stops_a_deploy_that_is_still_preparing(site, new, monkeypatch):
    device, halts = site.device("pi-1"), []

    def halt_meanwhile(given, *_):
        halts.append(finish(site.operator_process("halt", "--json")))
        return given

    monkeypatch.setattr(deploying, "_as_sent", halt_meanwhile)
    ran = site.fleet("deploy", "meter", new)
    assert [(code, change["status"]) for code, change in halts] == [(0, "halted")]
    assert ran.code == 1 and "before anything was sent" in ran.err
    assert not site.fleet("history", "--json").json["changes"] and not device.log("stage")
    (site.home.path / "killed.preparing").touch()
    assert "No rollout is unfinished" in site.fleet("halt").err


def test_a_misspelt_profile_is_refused_before_anything_is_sent(site, new):
    site.device("pi-1")
    ran = site.fleet("deploy", "meter", new, "--no-check", "--profile", "adaptve")
    assert ran.code == 2 and "Did you mean 'adaptive'?" in ran.err
    assert not site.fleet("history", "--json").json["changes"]


def test_a_dry_run_warns_of_a_release_that_a_slow_link_cannot_carry_in_time(site, new):
    site.device("pi-1")
    assert "64 kbit/s" not in deploy(site, new, "--dry-run").err
    assert "at 64 kbit/s, 700 kB takes about 2.1 min" in deploy(site, new, "--dry-run", "--timeout", "60").err


def test_a_later_failure_reverts_the_devices_that_had_switched(site, old, new):
    good = [site.device(f"pi-{number}") for number in range(2)]
    deploy(site, old, "--waves", "100", "--device", "pi-0,pi-1")
    fresh, slow = site.device("fresh"), site.device("slow")
    slow.hold.touch()
    operator = site.operator_process("deploy", "meter", new, "--no-check", "--waves", "100", "--json")
    wait_for(lambda: live([*good, fresh]) == {sha256_of(new)})
    slow.cancel()
    code, change = finish(operator)
    assert (code, change["counts"]) == (1, {"reverted": 3, "failed": 1})
    assert live(good) == {sha256_of(old)} and live([fresh, slow]) == {None}


def test_a_device_that_was_off_converges_alone_and_skips_a_halted_release(site, new, tmp_path):
    site.device("present")
    site.device("absent").stop()
    assert deploy(site, new).json["counts"] == {"sent": 1, "live": 1}
    assert deploy(site, write_model(tmp_path / "bad.tflite", quality=0.5)).json["status"] == "halted"
    absent = site.device("absent")
    site.wait_device("absent", lambda device: device.state.revision)
    assert live([absent]) == {sha256_of(new)} and len(absent.log("stage")) == 1
    assert site.fleet("history", "--json").json["changes"][0]["counts"] == {"live": 2}


def test_resume_restocks_a_broker_that_lost_what_an_absent_device_needs(site, new):
    site.device("present")
    site.device("absent").stop()
    deploy(site, new)
    site.broker.restart()
    assert site.fleet("resume").code == 0
    absent = site.device("absent")
    wait_for(lambda: live([absent]) == {sha256_of(new)})


def test_a_device_that_dies_in_its_wave_halts_the_rollout_and_never_takes_the_release(site, new):
    process, device = site.device_process("pi-1")
    device.hold.touch()
    operator = site.operator_process("deploy", "meter", new, "--no-check")
    wait_for(device.log)
    for each in (process, operator):
        each.kill()
        each.wait()
    site.wait_device("pi-1", lambda reported: not reported.online)
    assert "unfinished" in deploy(site, write_model(site.folder / "other.tflite")).err
    assert site.fleet("halt", "--json").json["status"] == "halted"
    device.hold.unlink()
    site.device_process("pi-1")
    site.wait_device("pi-1", lambda reported: reported.state.revision)
    assert not device.log("activate")


def test_a_wave_that_runs_out_of_time_halts(site, new):
    device = site.device("pi-1")
    device.hold.touch()
    ran = deploy(site, new, "--timeout", "0.2")
    assert "did not finish in time" in ran.json["reason"]
    site.wait_device("pi-1", lambda reported: reported.state.releases)
    wait_for(
        lambda: f'"withdrawn": ["{ran.json["id"]}"]' in (device.folder / "fleet/ledger.json").read_text()
    )
    device.hold.unlink()
    site.wait_device("pi-1", lambda reported: reported.state.revision)
    assert not device.log("activate")


@pytest.mark.parametrize("victim", ["broker", "device", "operator"])
@pytest.mark.parametrize("moment", [pytest.param("transfer", marks=pytest.mark.slow), "build"])
def test_a_kill_in_mid_rollout_loses_nothing_and_switches_once(site, tmp_path, victim, moment):
    model = write_model(tmp_path / "large.tflite", size=12_000_000 if moment == "transfer" else 1000)
    running = {name: site.device_process(name) for name in ("pi-1", "pi-2")}
    devices = [device for _, device in running.values()]
    for device in devices:
        device.hold.touch()
    command = ("deploy", "meter", model, "--no-check", "--waves", "50,100", "--json")
    operator = site.operator_process(*command)
    sign = "fleet/transfers/*" if moment == "transfer" else "calls"
    [first] = wait_for(
        lambda: [name for name, (_, device) in running.items() if any(device.folder.glob(sign))]
    )
    if victim == "broker":
        site.broker.restart()
    elif victim == "device":
        running[first][0].kill()
        running[first][0].wait()
        site.device_process(first)
    else:
        operator.kill()
        operator.wait()
        operator = site.operator_process(*command)
    for device in devices:
        device.hold.unlink()
    code, change = finish(operator)
    assert (code, change["counts"], change["devices"][first]["wave"]) == (0, {"live": 2}, 1)
    assert all(device.log("activate") == [["activate", "meter", sha256_of(model)]] for device in devices)
    assert len(site.fleet("history", "--json").json["changes"]) == 1


def test_the_operator_serves_chunks_that_the_broker_does_not_retain(site, new, monkeypatch):
    monkeypatch.setattr(download, "SHORTEST_WAIT_S", 0.1)
    monkeypatch.setattr(Uploads, "_upload", lambda *_: None)
    device = site.device("pi-1")
    assert deploy(site, new).code == 0
    assert live([device]) == {sha256_of(new)}


def test_a_superseded_model_stays_as_the_fallback_and_the_one_before_it_leaves_the_broker(
    site, old, new, tmp_path
):
    site.device("pi-1")
    deploy(site, write_model(tmp_path / "oldest.tflite", seed=3))
    deploy(site, old)
    deploy(site, new)
    chunks = site.broker.subscribe("edgeq/v1/default/_shelf/#")
    wait_for(lambda: len(chunks.messages) >= 12)
    assert {topic.split("/")[5] for topic, _ in chunks.messages} == {sha256_of(old), sha256_of(new)}
    assert {path.stem for path in site.home.blobs.glob("*/*")} == {sha256_of(old), sha256_of(new)}


def test_a_transfer_over_the_devices_limit_is_refused_by_name(site, new):
    site.device("pi-1", max_transfer_bytes=100_000)
    assert "limit of 100 kB" in deploy(site, new).json["reason"]


def test_devices_that_trust_no_key_are_skipped(site, new):
    wary = site.device("wary", trusted_keys=())
    assert "trusts this key" in deploy(site, new).err
    site.device("pi-1")
    assert deploy(site, new).json["counts"] == {"live": 1, "skipped": 1}
    assert not wary.log()


def test_a_build_that_the_daemons_own_stop_ends_is_taken_up_again(site, new):
    device = site.device("pi-1")
    device.hold.touch()
    operator = site.operator_process("deploy", "meter", new, "--no-check", "--json")
    wait_for(device.log)
    workers = [thread for thread in threading.enumerate() if thread.name == "fleet-work"]
    device.stop()
    device.cancel()
    wait_for(lambda: not all(thread.is_alive() for thread in workers))
    device.hold.unlink()
    site.device("pi-1")
    assert finish(operator)[1]["counts"] == {"live": 1}


def test_a_device_that_is_ahead_of_this_operator_is_skipped_with_the_cause(site, new):
    for name in ("pi-1", "ahead"):
        site.device(name)
    order = site.order("ahead", "desired", **vars(Desired(2**52)))
    site.broker.subscribe("none").publish("edgeq/v1/default/ahead/desired", order)
    site.wait_device("ahead", lambda reported: reported.state.revision)
    assert "clock" in deploy(site, new).json["devices"]["ahead"]["message"]


def test_a_device_that_is_cut_off_builds_but_switches_only_once_it_is_back(site, new):
    device = site.device("pi-1")
    device.hold.touch()
    operator = site.operator_process("deploy", "meter", new, "--no-check", "--json")
    wait_for(device.log)
    site.broker.stop()
    device.hold.unlink()
    wait_for(lambda: '"status": "ready"' in (device.folder / "fleet/ledger.json").read_text())
    device.stop()
    assert not device.log("activate")
    site.broker.start()
    site.device("pi-1")
    assert finish(operator)[1]["counts"] == {"live": 1} and len(device.log("stage")) == 1


def test_a_rollback_stays_the_last_while_another_device_keeps_an_older_release(site, old, new, tmp_path):
    site.device("pi-1")
    device = site.device("pi-2")
    deploy(site, old, "--waves", "100")
    for model in (new, write_model(tmp_path / "third.tflite", seed=3)):
        deploy(site, model, "--device", "pi-2")
    rollback = ("send", "rollback", "meter", "--device", "pi-2")
    assert site.fleet(*rollback).code == 0
    assert "has not applied" not in site.fleet("list").out
    assert "No earlier release is kept" in site.fleet(*rollback).out
    assert live([device]) == {sha256_of(new)}
