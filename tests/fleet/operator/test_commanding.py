from tests.broker import wait_for
from tests.fleet.site import finish

EVERY_COMMAND = {
    "probe": "probe",
    "diagnostics": "diagnostics",
    "requantize meter": "requantize meter None",
    "requantize meter int4": "requantize meter int4",
    "benchmark meter": "benchmark meter",
    "pin meter int8": "pin meter int8",
    "unpin meter": "unpin meter",
    "set-profile battery": "set_profile battery",
    "set-strategy thermal": "set_strategy thermal",
    "rollback meter": "roll_back meter",
    "remove meter": "remove meter",
    "cancel": "cancel",
}


def test_every_command_reaches_its_action_once(site):
    device = site.device("pi-1")
    for command in EVERY_COMMAND:
        assert site.fleet("send", *command.split(), "--device", "pi-1").code == 0
    assert device.log() == [call.split() for call in EVERY_COMMAND.values()]


def test_a_device_answers_accepted_then_progress_then_done(site):
    site.device("pi-1", protocol="5", subscribe_qos=1)
    heard = site.broker.subscribe()
    ran = site.fleet("send", "requantize", "meter", "int8", "--all", "--json")
    assert ran.json["devices"] == {"pi-1": {"status": "done", "output": {"built": "int8"}}}
    heard.wait("result", lambda result: result["status"] == "done")
    statuses = [result["status"] for result in heard.documents("result")]
    assert list(dict.fromkeys(statuses)) == ["accepted", "progress", "done"]


def test_a_tag_selects_its_devices_and_the_summary_names_the_silent(site):
    north, south = site.device("n-1", "--tag", "north"), site.device("s-1", "--tag", "south")
    assert site.fleet("send", "unpin", "meter", "--tag", "north").code == 0
    assert north.log() == [["unpin", "meter"]] and not south.log()
    north.stop()
    ran = site.fleet("send", "probe", "--tag", "north", "--timeout", "0.1", "--json")
    assert (ran.code, ran.json["unanswered"]) == (1, ["n-1"])


def test_a_failure_is_shown_as_text(site):
    site.device("pi-1")
    ran = site.fleet("send", "pin", "meter", "missing", "--all")
    assert ran.code == 1 and "\\x1b[31m[bold]no such variant" in ran.out and "\x1b" not in ran.out


def test_cancel_passes_the_running_command_and_the_queue_moves_on(site):
    device = site.device("pi-1")
    device.hold.touch()
    slow = site.operator_process("send", "requantize", "meter", "--all", "--json")
    wait_for(device.log)
    assert site.fleet("send", "cancel", "--all").code == 0
    assert finish(slow)[1]["devices"]["pi-1"] == {"status": "failed", "message": "Cancelled."}
    assert site.fleet("send", "unpin", "meter", "--all").code == 0


def test_a_result_outlives_the_broker_and_the_operator(site):
    device = site.device("pi-1")
    device.hold.touch()
    operator = site.operator_process("send", "requantize", "meter", "int8", "--all")
    wait_for(device.log)
    operator.kill()
    operator.wait()
    site.broker.stop()
    device.hold.unlink()
    wait_for(lambda: list(device.folder.glob("fleet/outbox/*.result")))
    site.broker.start()
    wait_for(lambda: not list(device.folder.glob("fleet/outbox/*.result")))  # sent with nobody listening
    [change] = site.fleet("resume", "--json").json["changes"]
    assert change["devices"]["pi-1"] == {"status": "done", "output": {"built": "int8"}}
    assert len(device.log()) == 1


def test_after_a_kill_the_running_command_is_reported_and_the_waiting_one_runs(site):
    process, device = site.device_process("pi-1")
    device.hold.touch()
    heard = site.broker.subscribe()
    running = site.operator_process("send", "requantize", "meter", "--all", "--json", "--timeout", "100")
    wait_for(device.log)
    waiting = site.operator_process("send", "unpin", "meter", "--all", "--json", "--timeout", "100")
    wait_for(lambda: len({result["id"] for result in heard.documents("result")}) == 2)
    process.kill()
    process.wait()
    site.device_process("pi-1")
    assert "restart interrupted" in finish(running)[1]["devices"]["pi-1"]["message"]
    assert finish(waiting)[0] == 0
    assert [call[0] for call in device.log()] == ["requantize", "unpin"]


def test_history_says_who_did_what_even_with_the_broker_down(site):
    site.device("pi-1")
    sent = site.fleet("send", "pin", "meter", "int8", "--all", "--json").json
    site.broker.stop()
    ran = site.fleet("history", "--json")
    assert ran.json["changes"] == [sent] and "as last heard" in ran.err
    assert "@" in sent["who"] and sent["what"] == "pin meter int8"
    assert "pi-1" in site.fleet("history", sent["id"]).out


def test_a_rotated_key_is_followed_even_by_a_device_that_was_off(site):
    present, absent = site.device("present"), site.device("absent")
    absent.stop()
    old = site.home.read_signer()
    for _ in range(2):
        assert site.fleet("rotate-key", "--json").json["counts"] == {"done": 1}
    absent = site.device("absent")
    assert site.fleet("send", "unpin", "meter", "--all").code == 0
    present.stop()
    present = site.device("present")
    site.home.write_signer(old)
    ran = site.fleet("send", "remove", "meter", "--all", "--timeout", "0.1", "--json")
    assert "does not trust" in ran.json["devices"]["present"]["message"]
    for name, device in {"present": present, "absent": absent}.items():
        site.wait_device(name, lambda reported: reported.state.rejected.get("untrusted"))
        assert not device.log("remove")
