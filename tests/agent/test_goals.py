"""Goals, reports and savings, between real applications and a real daemon."""

import errno
import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft202012Validator

import edgeq
from edgeq.agent.deciding.savings import totals_of
from edgeq.agent.deciding.usage import Usage, UsageReport
from edgeq.client.pacer import Advice, Pacer
from edgeq.client.rates import Count, Rates
from edgeq.errors import InputError
from edgeq.store.control import ask_daemon
from tests.broker import Broker
from tests.devices import eventually
from tests.endurance.faults import exit_code, fail_from, fork
from tests.endurance.stores import start_agent
from tests.fleet.schemas import SCHEMAS
from tests.policy.measured import ladder, rung
from tests.tiny_models import images

FRAME = images(1)


def call_until(model, condition):
    def called():
        model.wait()
        model(FRAME)
        return condition()

    return eventually(called)


def test_a_goal_slows_the_application_to_its_least_rate_and_the_advice_outlasts_the_daemon(device):
    device.set_profile("thermal: {hold: 50}")
    device.configure("models: {m: {min_rate: 10/s}}")
    device.sense(celsius=66)
    with edgeq.Model("m", device.state) as model:
        with device.daemon():
            call_until(model, lambda: model.rate_scale < 0.5)
            assert "to hold 50 °C" in device.model()["reason"]
            # The loop takes seconds to get there, and one long wait on the way shows nothing.
            call_until(model, lambda: model._pacer.advice.max_rate_hz == pytest.approx(10, rel=0.01))
        stopped_at, calls = time.monotonic(), 0
        while time.monotonic() < stopped_at + 1:  # several reports go unanswered
            model.wait()
            model(FRAME)
            calls += 1
        assert model.rate_scale < 0.5 and calls <= 13
        device.sense(celsius=30)
        with device.daemon():
            call_until(model, lambda: model.rate_scale == 1)
            assert model.wait() == 0


@pytest.mark.slow
def test_a_daemon_that_stalls_or_restarts_still_knows_the_rate_that_is_wanted(device):
    device.set_profile("thermal: {hold: 50}")
    device.sense(celsius=45)

    def frames_until(condition):
        return call_until(model, lambda: time.sleep(0.01) or condition())

    def wanted_hz():
        advice = model._pacer.advice
        return advice.max_rate_hz and advice.max_rate_hz / advice.rate_scale

    def play(seconds):
        end = time.monotonic() + seconds
        frames_until(lambda: time.monotonic() > end)

    with edgeq.Model("m", device.state) as model:
        with device.daemon() as daemon:
            play(1)
            device.sense(celsius=66)
            frames_until(lambda: model.rate_scale < 0.1)
            before_hz = wanted_hz()
            daemon.send_signal(signal.SIGSTOP)
            play(7)
            daemon.send_signal(signal.SIGCONT)
            play(1)
            assert frames_until(wanted_hz) > before_hz / 3
        with device.daemon():
            play(1)
            assert frames_until(wanted_hz) > before_hz / 3


@pytest.mark.parametrize(
    ("busy_s", "waited_s", "wanted_hz"),
    [(0.1, 0.9, 10), (0.01, 0.99, 10), (0.5, 0.5, 2), (1, 0, 10)],
    ids=["sleeps", "takes a camera's frames", "now wants less", "keeps to rate_scale by itself"],
)
def test_the_wanted_rate_leaves_out_the_time_that_was_waited(busy_s, waited_s, wanted_hz):
    rates = Rates(Count(0, 0, 0, 0))
    rates.update(Count(10, 100, 0, 10), is_limited=False)
    for calls in range(1, 30):
        rates.update(Count(10 + calls, 100 + calls, calls * waited_s, 10 + calls * busy_s), is_limited=True)
    assert (rates.rate_hz, rates.wanted_hz) == pytest.approx((1, wanted_hz))


def test_advice_runs_out():
    pacer = Pacer()
    pacer.follow(Advice(0.01, 0.001, time.monotonic() + 0.2))
    pacer.calls += 1
    assert 0 < pacer.wait() < 1 and pacer.advice.rate_scale == 1


def test_a_goal_that_cannot_be_met_shows_in_status_and_over_mqtt(device, tmp_path):
    device.set_profile("battery: {last_for: 8h}")
    device.sense(battery=7)
    with Broker(tmp_path) as broker:
        messages = broker.subscribe()
        with device.daemon("--broker", broker.url):
            assert "Cannot last for 8 h. The charge is only 7%" in device.run("status").stdout
            assert "Charge it" in messages.wait("state")["unmet_goals"]["battery.last_for"]
            assert messages.wait("event", lambda each: each["kind"] == "goal")


def test_the_rates_of_applications_add_up_and_a_repeated_report_counts_once(device):
    with device.daemon():
        for application in (*range(8), 0):
            report = {"application": application, "sequence": 1, "calls": 98, "rate_hz": 49, "latency_ms": 2}
            assert ask_daemon(device.state, "report", model="m", rung="float", **report)
        model = device.model()
        assert (model["rate_hz"], model["applications"], model["savings"]["calls"]) == (392, 8, 784)
        ask_daemon(device.state, "report", model="m", application=0, closing=True)
        assert device.model()["rate_hz"] == 343


def test_calls_that_all_raise_show_as_errors_and_leave_no_latency(device, tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(tmp_path))
        messages = broker.subscribe()
        stack.enter_context(device.daemon("--broker", broker.url))
        model = stack.enter_context(edgeq.Model("m", device.state))
        call_until(model, lambda: device.model().get("latency_ms"))

        def fails_and_shows():
            with pytest.raises(InputError):
                model(np.zeros(3))
            return device.model()["errors"] and device.model()["latency_ms"] is None

        eventually(fails_and_shows)
        assert "failed, and none has been answered lately" in device.run("status").stdout
        device.json("pin", "m", "int8")  # a change of state sends the metrics at once
        metrics = messages.wait("metrics", lambda each: each["models"]["m"]["errors"])
        Draft202012Validator(SCHEMAS["metrics"]).validate(metrics)
        assert metrics["models"]["m"]["latency_ms"] is None and metrics["models"]["m"]["savings"]["calls"]


def test_health_is_kept_for_each_rung_that_ran():
    usage = Usage()
    usage.record("m", None, UsageReport("a", "int8", "old", calls=5, latency_ms=2.0))
    usage.record("m", None, UsageReport("a", "int8", "new", errors=3))
    latest, earlier = usage.health("m"), usage.health("m", "old")
    assert (latest.sha256, latest.calls, latest.errors, latest.latency_ms) == ("new", 0, 3, None)
    assert (earlier.calls, earlier.errors, earlier.latency_ms) == (5, 0, 2.0)


def test_savings_count_every_call_and_survive_a_restart(device):
    assert "no calls are counted yet" in device.run("savings").stdout
    with device.daemon():
        eventually(device.idle)
        before = device.files()
        with edgeq.Model("m", device.state, reuse=True) as model:
            reused = sum(model(FRAME) is not None and model.reused for _ in range(50))
        counted = device.json("savings", "m")["models"]["m"]
        assert (counted["calls"], counted["reused"], counted["energy_j"]) == (
            50,
            reused,
            None,
        ) and reused > 40
        assert device.files() == before
    assert device.json("savings")["models"]["m"] == counted
    before = device.files()
    with device.daemon():
        assert "over 50 calls" in device.run("status").stdout
    assert {path: at for path, at in device.files().items() if path.is_file()}.items() <= before.items()


def test_the_source_saves_nothing_and_a_metered_rung_saves_energy():
    cards = ladder("efficientnet-lite0")
    source, int8 = replace(rung(cards, "float"), energy_mj=40), replace(rung(cards, "int8"), energy_mj=10)
    assert (
        totals_of(UsageReport("a", "float", calls=9, cpu_ms=500), source, source).figures()["cpu_saved_share"]
        == 0
    )
    saved = totals_of(UsageReport("a", "int8", calls=100, reused=50, cpu_ms=50 * int8.cpu_ms), int8, source)
    assert (saved.energy_j, saved.source_energy_j) == (0.5, 4.0)
    assert saved.source_cpu_s == pytest.approx(source.cpu_ms / 10)


def test_a_decision_that_cannot_be_applied_is_shown_as_such(device):
    def decide_on_a_full_disk():
        device.sense(available_kb=40_000)
        agent = start_agent(device)
        fail_from(0, errno.ENOSPC)
        for model in (agent.settle()["models"]["m"], agent.state()["models"]["m"]):
            assert model["active"] == "float" and model["unapplied"] not in (None, "float")
            assert model["reason"].startswith("Cannot switch to") and "still on float" in model["reason"]

    assert exit_code(fork(decide_on_a_full_disk)) == 0


def test_the_c_example_follows_the_rung_and_the_rate(device, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source, program = Path(__file__).parents[2] / "examples/follow.c", tmp_path / "follow"
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "-o", program, source], check=True)
    device.set_profile("thermal: {hold: 50}")
    command = [program, "state", "m", "60"]
    with (
        device.daemon(),
        subprocess.Popen(command, cwd=device.folder, stdout=subprocess.PIPE, text=True) as child,
    ):
        seen = (dict(re.findall(r"(\w+)=(\S+)", line)) for line in child.stdout)
        assert next(seen).items() >= {"rung": "float", "backend": "xnnpack", "max_rate_hz": "0"}.items()
        device.json("pin", "m", "int8")
        device.sense(celsius=66)
        last = next(each for each in seen if each["rung"] == "int8" and 0 < float(each["max_rate_hz"]) < 25)
        child.terminate()
    assert (device.folder / last["path"]).samefile(device.current())
    active = json.loads((device.state / "models/m/model.json").read_text())["content"]["active"]
    assert (active["rung"], active["backend"]["name"], active["threads"]) == ("int8", "xnnpack", 1)
    assert last["path"].endswith(active["file"])
