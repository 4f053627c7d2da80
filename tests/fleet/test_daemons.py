"""Real daemons that really quantize, on Mosquitto with TLS, passwords and ACLs."""

import pytest

from edgeq.api.fleet.connection import read_settings
from edgeq.files import sha256_of
from edgeq.fleet.operator.session import BrokerSession
from edgeq.fleet.wire import encode
from tests.fleet.schemas import validate
from tests.fleet.site import Site, finish, run_fleet
from tests.tiny_models import write_classifier, write_fragile_classifier, write_samples

NAMES = ("pi-1", "pi-2", "pi-3")


@pytest.mark.slow
def test_a_good_model_reaches_all_a_fragile_one_stops_and_a_halted_one_is_taken_back(tmp_path):
    good, fragile = (
        write_classifier(tmp_path / "good.tflite"),
        write_fragile_classifier(tmp_path / "bad.tflite"),
    )
    options = ("--data", write_samples(tmp_path / "samples.npz"), "--max-slowdown", "off", "--json")
    (board := tmp_path / "board").mkdir()  # no sensors, so a busy test machine defers no build
    site = Site(tmp_path, secure=True)
    configs = {name: site.enrol(name) for name in NAMES}
    site.enrol("doomed")  # the broker reads its passwords as it starts
    with site:
        for name, config in configs.items():
            config.write_text(config.read_text() + "jobs: {low_priority: off}\n")  # or other tests starve it
            site.process(
                "edgeq", "run", "--config", config, "--state-dir", tmp_path / name, "--sysroot", board
            )
        for name in NAMES:
            site.wait_online(name)

        ran = site.fleet("deploy", "meter", good, "--waves", "1,100", "--device", ",".join(NAMES), *options)
        assert (ran.code, ran.json["counts"]) == (0, {"live": 3})
        served = {name: (tmp_path / name / "models/meter/current.tflite").resolve().parent for name in NAMES}

        ran = site.fleet("deploy", "meter", fragile, *options)
        assert (ran.code, ran.json["counts"]) == (1, {"not sent": 2, "rejected": 1})
        for name in NAMES:
            assert (tmp_path / name / "models/meter/current.tflite").resolve().parent == served[name]
            assert site.fleet("show", name, "--json").json["models"]["meter"]["sha256"] == sha256_of(good)

        # A fourth device fails only after pi-1 has switched, so pi-1 must go back.
        doomed, newer = site.device("doomed"), write_classifier(tmp_path / "newer.tflite", seed=1)
        doomed.hold.touch()
        rollout = site.operator_process(
            "deploy", "meter", newer, "--device", "pi-1,doomed", "--waves", "100", *options
        )
        site.wait_device("pi-1", lambda device: device.models["meter"].sha256 == sha256_of(newer))
        doomed.cancel()
        assert finish(rollout)[1]["counts"] == {"failed": 1, "reverted": 1}
        assert (tmp_path / "pi-1/models/meter/current.tflite").resolve().parent == served["pi-1"]

        for words in (
            "pin meter float",
            "unpin meter",
            "set-profile battery",
            "diagnostics",
            "benchmark meter",
        ):
            assert site.fleet("send", *words.split(), "--device", "pi-1").code == 0
        site.wait_device("pi-1", lambda device: device.state.profile == "battery")
        with BrokerSession(read_settings(site.home.config_file), only="pi-1") as session:
            sent = session.in_full
        validate((session.topic("pi-1", kind), encode(sent[kind])) for kind in ("state", "metrics"))


def test_a_truncated_model_is_refused_before_any_device_hears_of_it(tmp_path):
    model = write_classifier(tmp_path / "model.tflite")
    model.write_bytes(model.read_bytes()[:2000])
    ran = run_fleet("deploy", "meter", model)
    assert ran.code == 2 and "model.tflite" in ran.err
