"""A model that passes the gates, and then makes a real application fail."""

from dataclasses import replace

import pytest

from edgeq.fleet.actions import Calls
from edgeq.fleet.device.probation import Watch
from edgeq.fleet.orders import Gates, Probation
from tests.broker import wait_for

BEFORE = Calls(answered=1000, latency_ms=10.0, rate_hz=5.0)


def with_application(yard, failure, *names):
    boxes = [yard.box(name) for name in names]
    yard.deploy(0)
    for box in boxes:
        yard.process("tests.fleet.application", box.state, failure)
    for box in boxes:
        wait_for(lambda: (box.model().get("rate_hz") or 0) > 1)  # noqa: B023
    return boxes


def test_errors_count_against_the_wave(yard):
    boxes = with_application(yard, "raises", "a", "b")
    ran = yard.deploy(1, 0, "--waves", "50,100")
    assert (ran.code, ran.json["counts"]) == (1, {"failed": 1, "not sent": 1})
    assert "failed its probation" in ran.json["reason"] and "calls failed" in ran.json["reason"]
    assert {box.runs() for box in boxes} == {yard.release(0)}
    wait_for(lambda: any(device["models"]["m"]["errors"] for device in yard.listed().values()))


@pytest.mark.slow
def test_a_tolerated_failure_keeps_its_label_and_its_model_through_a_deleted_state_folder(yard):
    (box,) = with_application(yard, "raises", "a")
    ran = yard.deploy(1, 0, "--max-failures", "100%")
    assert (ran.code, ran.json["status"], ran.json["counts"]) == (0, "done", {"failed": 1})
    wait_for(lambda: yard.listed()["a"]["models"]["m"]["label"] == "v0.tflite")
    box.wipe()
    wait_for(lambda: box.runs() == yard.release(0))


@pytest.mark.slow
def test_every_device_goes_back_with_no_operator_and_no_broker(yard):
    boxes = with_application(yard, "exits", "a", "b")
    operator = yard.operator_process(*yard.deploy_words(1), "--waves", "100", "--probation", "6s")
    wait_for(lambda: {box.runs() for box in boxes} == {yard.release(1)})
    operator.kill()
    yard.broker.stop()
    wait_for(lambda: {box.runs() for box in boxes} == {yard.release(0)})
    yard.broker.start()
    for box in boxes:
        box.stop()
        assert box.start().runs() == yard.release(0)
    assert "stopped calling" in yard.fleet("resume", "--json").json["changes"][0]["reason"]


@pytest.mark.slow
def test_a_rung_that_is_wrong_on_real_inputs_fails_the_release(yard):
    box, heard = yard.box("a"), yard.broker.subscribe()
    yard.deploy(0)
    assert yard.send("pin m int8").code == 0
    yard.process("tests.fleet.application", box.state, "sees glare")
    wait_for(lambda: (box.model().get("rate_hz") or 0) > 1)
    ran = yard.deploy(1)
    assert "failed its probation. int8 was wrong on real inputs" in ran.json["reason"]
    heard.wait("event", lambda event: event["kind"] == "wrong" and event["rung"] == "int8")
    assert box.runs() == yard.release(0)


def test_a_release_that_the_application_takes_well_goes_live(yard):
    (box,) = with_application(yard, "never", "a")
    heard = yard.broker.subscribe()
    ran = yard.deploy(1, 0, "--probation", "3s")
    assert (ran.json["counts"], box.runs()) == ({"live": 1}, yard.release(1))
    heard.wait("state", lambda state: state["releases"].get(ran.json["id"], {}).get("status") == "probation")


@pytest.mark.parametrize(
    ("before", "after", "objection"),
    [
        ({}, {}, None),
        ({}, {"latency_ms": 30.0}, "30 ms in the application, over 2× the live 10 ms"),
        ({}, {"errors": 3}, None),
        ({}, {"wrong": "int8 was wrong."}, "int8 was wrong."),
        ({"wrong": "int8 was wrong."}, {}, None),
        ({}, {"errors": 30}, "30 of the application's 330 calls failed"),
        ({"errors": 200}, {"errors": 30}, None),
        ({}, {"answered": 6, "rate_hz": 3.0}, "made 6 calls, where it would have made 300"),
        ({}, {"answered": 6, "rate_hz": 0.1, "rate_scale": 0.02}, None),
        ({"rate_hz": None}, {"answered": 0, "rate_hz": None}, None),
    ],
)
def test_a_minute_is_judged_against_what_came_before(before, after, objection):
    watch = Watch(Probation(), Gates(), replace(BEFORE, **before), Calls(), 0)
    found = watch.objection(replace(BEFORE, **{"answered": 300} | after), 60)
    assert watch.is_over and (objection in found if objection else found is None)
