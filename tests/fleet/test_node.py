import subprocess
import sys
from dataclasses import replace

import pytest

from edgeq.fleet.node import connect
from edgeq.fleet.settings import FleetSettings, parse_broker
from tests.broker import Broker, wait_for

STATE = {"version": "1", "hardware": {}, "profile": "adaptive", "strategy": "adaptive", "models": {}}
METRICS = {"snapshot": {"thermal": {"celsius": 41.0}}, "models": {}}


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture
def settings(broker):
    return FleetSettings((parse_broker(broker.url),), "pi-1")


@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
def test_a_single_run_delivers_its_reports_and_says_goodbye(broker, settings, tmp_path, protocol):
    heard = broker.subscribe("edgeq/v1/default/pi-1/#")
    node = connect(replace(settings, protocol=protocol), tmp_path, None)
    node.state(STATE)
    node.metrics(METRICS)
    node.event({"kind": "switch", "message": "hot"})
    node.close(30)
    heard.wait("status", lambda status: not status["online"])
    assert [status["online"] for status in heard.documents("status")] == [True, False]
    assert heard.documents("metrics")[0]["snapshot"] == METRICS["snapshot"]
    assert heard.documents("state")[0]["profile"] == "adaptive"
    assert heard.documents("event")[0]["message"] == "hot"


def test_a_dead_broker_does_not_hold_up_closing_and_events_wait_on_disk(broker, settings, tmp_path):
    broker.stop()
    node = connect(settings, tmp_path, None)
    node.event({"kind": "switch", "message": "while away"})
    node.close(3600)
    assert "cannot be reached" in node.problem
    broker.start()
    heard = broker.subscribe()
    connect(settings, tmp_path, None).close(30)
    assert heard.wait("event")["message"] == "while away"
    assert not list((tmp_path / "fleet/outbox").iterdir())


def test_a_broker_that_lost_everything_is_told_again(broker, settings, tmp_path):
    node = connect(settings, tmp_path, None)
    node.state(STATE)
    node.metrics(METRICS)
    broker.subscribe().wait("metrics")
    broker.restart()
    heard = broker.subscribe()
    assert heard.wait("status")["online"] and heard.wait("state") and heard.wait("metrics")
    node.close(30)
    assert not (tmp_path / "fleet").exists()  # reporting alone writes nothing


def test_the_will_marks_a_killed_device_offline_and_nothing_heavy_was_imported(broker, tmp_path):
    script = (
        "import sys, pathlib; from edgeq.fleet import node, settings as s\n"
        "settings = s.FleetSettings((s.parse_broker(sys.argv[1]),), 'pi-1')\n"
        "node.connect(settings, pathlib.Path(sys.argv[2]), object()); input()\n"
        "print([name for name in ('numpy', 'nacl', 'rich') if name in sys.modules], flush=True); input()"
    )
    heard = broker.subscribe()
    command = [sys.executable, "-c", script, broker.url, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as device:
        heard.wait("status")
        device.stdin.write(b"\n")
        imported = device.stdout.readline()
        device.kill()
    assert imported == b"[]\n"
    assert wait_for(lambda: heard.documents("status")[1:])[0]["online"] is False
