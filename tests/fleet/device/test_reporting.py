import json
import random
from pathlib import Path

from edgeq.fleet.device import outbox
from edgeq.fleet.device.home_assistant import discovery
from edgeq.fleet.device.outbox import Outbox
from edgeq.fleet.device.report_filter import MetricsFilter, downsample, without_readings
from edgeq.fleet.reports import ModelState, State
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import decode, encode
from tests.broker import wait_for


def reading(celsius, active="int8"):
    return {"snapshot": {"thermal": {"celsius": celsius}}, "models": {"meter": {"active": active}}}


def test_a_reading_is_sent_when_it_moves_or_falls_due():
    metrics_filter = MetricsFilter(600, 600_000)
    offers = [(0, reading(50)), (5, reading(51)), (10, reading(53)), (15, reading(53, "int4"))]
    offers += [(20, reading(None, "int4")), (600, reading(None, "int4")), (620, reading(None, "int4"))]
    assert [now_s for now_s, each in offers if metrics_filter.passes(each, now_s)] == [0, 10, 15, 20, 620]


def test_a_wild_sensor_stays_within_the_days_bytes():
    metrics_filter, chance = MetricsFilter(600, 600_000), random.Random(0)
    day = [(now_s, reading(chance.uniform(0, 99)) | {"more": "x" * 2000}) for now_s in range(0, 86400, 15)]
    assert (
        400_000
        < sum(len(encode(each)) for now_s, each in day if metrics_filter.passes(each, now_s))
        < 600_000
    )


def test_a_new_figure_in_a_reason_is_no_new_state():
    def state(reason):
        return without_readings({"models": {"meter": {"reason": reason}}})

    assert state("Hot at 71.5 °C.") == state("Hot at 72 °C.") != state("Pinned.")


def test_waiting_metrics_are_thinned_oldest_first():
    assert downsample(list(range(8))) == [1, 3, 4, 5, 6, 7]


def test_a_full_outbox_drops_old_events_before_any_result(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_MESSAGES", 3)
    box = Outbox(tmp_path / "outbox")
    for number, kind in enumerate(["result", "event", "event", "result", "event"]):
        box.add(kind, encode({"number": number}))
    assert box.dropped == 2
    assert [decode(payload)["number"] for *_, payload in Outbox(tmp_path / "outbox").oldest(9)] == [0, 3, 4]


def test_torn_and_rotten_files_are_cleared_from_the_outbox(tmp_path):
    (tmp_path / ".tmp-1-abcd").write_bytes(encode({}))
    (tmp_path / "000000000001.event").write_bytes(b"\0\0")
    assert not Outbox(tmp_path) and not list(tmp_path.iterdir())


def test_a_reading_that_is_not_a_number_goes_out_as_unknown():
    assert decode(encode(reading(float("nan"))))["snapshot"]["thermal"]["celsius"] is None


def test_home_assistant_is_told_of_each_sensor_and_of_a_removed_model(site):
    heard, device = site.broker.subscribe("homeassistant/#"), site.device("pi-1", home_assistant=True)
    heat = heard.wait("config", lambda sensor: sensor["name"] == "temperature")
    assert heat["state_topic"] == "edgeq/v1/default/pi-1/metrics"
    assert "value_json.snapshot.thermal.celsius" in heat["value_template"]
    device.node.state({"models": {"meter": {}, "x'] }}": {}}})
    heard.wait("config", lambda sensor: sensor["name"] == "meter latency")
    device.node.state({"models": {}})
    wait_for(lambda: sum(not payload for _, payload in heard.messages) == 2)
    assert len({json.loads(payload)["unique_id"] for _, payload in heard.messages if payload}) == 5


def retained_sensors(site):
    heard = site.broker.subscribe("homeassistant/#")
    heard.publish("homeassistant/end", b"{}")
    wait_for(lambda: heard.documents("end"))
    return {sensor["name"]: sensor["unique_id"] for sensor in heard.documents("config")}


def test_home_assistant_tells_alike_names_apart_and_loses_what_went_while_the_device_was_off(site):
    device = site.device("pi-1", home_assistant=True)
    device.node.state({"models": {"a.b": {}}})
    first = wait_for(lambda: retained_sensors(site).get("a.b latency"))
    device.node.state({"models": {"a-b": {}, "a.b": {}}})
    wait_for(lambda: len(set(retained_sensors(site).values())) == 7)
    assert retained_sensors(site)["a.b latency"] == first
    device.stop()
    device = site.device("pi-1", home_assistant=True)  # it has no model now
    wait_for(lambda: set(retained_sensors(site)) == {"temperature", "battery", "memory"})
    device.stop()
    site.device("pi-1")
    wait_for(lambda: not retained_sensors(site))


def test_home_assistant_loses_a_forgotten_device(site):
    site.device("pi-1", home_assistant=True).stop()
    assert retained_sensors(site) and site.fleet("forget", "pi-1").code == 0
    assert not retained_sensors(site)


def test_the_discovery_messages_are_those_that_home_assistant_2026_2_took():
    taken = json.loads((Path(__file__).parents[1] / "stored_v1/home-assistant.json").read_text())
    messages = discovery(FleetSettings((), "pi-1"), State("0.1.0", models={"meter.v2": ModelState()}), {})
    assert {topic: json.loads(payload) for topic, payload in messages.items()} == taken
