"""Real daemons end up running what the operator is told, whatever happened on the way."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from edgeq.api.fleet import deploying
from edgeq.fleet.operator import journal
from tests.broker import wait_for
from tests.fleet.site import finish

FRAGILE = 2
PAUSED = ("--waves", "50,100", "--pause")


def test_a_halt_takes_back_the_same_model_with_new_samples(yard):
    boxes = [yard.box("a"), yard.box("b")]
    yard.deploy(0, 0)
    paused = yard.deploy(0, 1, *PAUSED)
    assert (paused.code, paused.json["status"]) == (0, "paused")
    assert {box.runs() for box in boxes} == {yard.release(0, 0), yard.release(0, 1)}
    assert "approve" in yard.fleet("resume").err
    assert yard.fleet("halt", "--json").json["counts"] == {"reverted": 1, "not sent": 1}
    assert {box.runs() for box in boxes} == {yard.release(0, 0)}


def test_a_rollback_changes_the_desired_state_and_a_second_one_changes_nothing(yard):
    box, absent = yard.box("a"), yard.box("b")
    yard.deploy(0)
    yard.deploy(1)
    absent.stop()
    assert yard.send("rollback m").json["counts"] == {"done": 1, "sent": 1}
    assert box.runs() == yard.release(0)
    again = yard.send("rollback m")
    assert again.code == 1 and "No earlier release" in again.json["devices"]["a"]["message"]
    box.stop()
    box.wipe()
    for each in (box.start(), absent.start(), yard.box("enrolled-later")):
        wait_for(lambda: each.runs() == yard.release(0))  # noqa: B023
    wait_for(lambda: yard.listed()["a"]["models"].get("m", {}).get("label") == "v0.tflite")


def test_a_rollback_on_the_device_holds_and_the_operator_sees_it(yard):
    box = yard.box("a")
    yard.deploy(0)
    yard.deploy(1, 0, "--label", "spring")
    assert box.command("rollback", "m") == 0
    wait_for(
        lambda: "Differs: m spring: reverted. It was rolled back on the device" in yard.fleet("list").out
    )
    wait_for(lambda: yard.listed()["a"]["models"]["m"]["label"] == "v0.tflite")
    box.stop()
    assert box.start().command("rollback", "m") == 2 and box.runs() == yard.release(0)
    assert yard.send("rollback m").code == 0
    assert box.runs() == yard.release(0) and not yard.listed()["a"]["differences"]


@pytest.mark.slow
def test_a_wiped_device_returns_unaided_to_the_release_that_it_had_fallen_back_to(yard):
    box = yard.box("a")
    yard.deploy(0)
    for _ in range(2):  # the same files twice, so the way back is not the release just before
        yard.deploy(1)
    assert box.command("rollback", "m") == 0
    wait_for(lambda: yard.listed()["a"]["differences"])
    box.wipe()
    wait_for(lambda: box.runs() == yard.release(0))
    wait_for(lambda: yard.listed()["a"]["models"].get("m", {}).get("label") == "v0.tflite")
    assert "rolled back" in yard.listed()["a"]["differences"][0] and not yard.listed()["a"]["troubles"]


@pytest.mark.slow
def test_a_reflashed_device_that_rejects_the_desired_release_takes_the_one_before(yard):
    box = yard.box("a")
    yard.deploy(0)
    for samples in (0, 1):
        change = yard.deploy(FRAGILE, samples, "--max-failures", "100%").json
        assert (change["status"], change["counts"]) == ("done", {"rejected": 1})
    box.stop()
    box.wipe()
    box.start()
    wait_for(lambda: box.runs() == yard.release(0))


@pytest.mark.slow
def test_a_device_that_loses_its_own_model_takes_the_release_that_it_had_left_for_it(yard):
    box = yard.box("a")
    assert box.command("add", "m", yard.files.models[0], "--data", yard.files.samples[0]) == 0
    assert box.command("add", "local", yard.files.models[0]) == 0
    yard.deploy(1)
    assert box.command("rollback", "m") == 0
    wait_for(lambda: yard.listed()["a"]["differences"])
    assert box.runs() == yard.release(0) and box.command("remove", "m") == 0
    wait_for(lambda: box.runs() == yard.release(1))
    assert (box.state / "models/local/current.tflite").exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_suspended", [False, True])
def test_a_deploy_that_runs_elsewhere_can_be_halted_and_stops_a_second_before_it_prepares(
    yard, monkeypatch, is_suspended
):
    quick, slow = yard.box("a"), yard.box("b")
    yard.deploy(0)
    slow.hold.touch()
    running = yard.operator_process(*yard.deploy_words(1), "--waves", "100")
    wait_for(lambda: quick.runs() == yard.release(1) and (slow.folder / "held").exists())
    monkeypatch.setattr(deploying, "wait_for", lambda *_: pytest.fail("it prepared the samples"))
    for model, complaint in ((0, "unfinished on a"), (1, "running in another process")):
        assert complaint in yard.deploy(model, 0, "--data", yard.folder).err
    if is_suspended:
        running.send_signal(signal.SIGSTOP)
    halted = yard.fleet("halt", "--json")
    assert (halted.code, halted.json["status"], halted.json["counts"]) == (0, "halted", {"reverted": 2})
    assert {quick.runs(), slow.runs()} == {yard.release(0)}
    running.send_signal(signal.SIGCONT)
    code, change = finish(running)
    assert (code, change["status"], change["reason"]) == (1, "halted", "The operator took it back.")
    assert yard.fleet("history", "--json").json["changes"][-1]["counts"] == {"reverted": 2}


def test_model_pin_and_profile_return_after_a_removal_a_deleted_folder_and_a_reflash(yard, tmp_path, capsys):
    box = yard.box("a")
    (tmp_path / "base.yaml").write_text(
        "extends: battery\npoll: 50ms\nbattery: {last_for: 8h}\nbuild: {precisions: [int8]}"
    )
    (own := tmp_path / "roof.yaml").write_text(
        "Extends: base.yaml\nthermal: {hold: 70}\nbattery: {last_until: '06:30'}"
    )
    yard.deploy(0, 0, "--profile", own)
    assert yard.send("pin m int8").code == 0

    def is_as_desired():
        return (box.runs(), box.pinned(), box.profile()) == (yard.release(0), "int8", "roof")

    def reflash():
        box.stop()
        box.wipe()
        box.start()

    for upset in (lambda: box.command("remove", "m"), box.wipe, reflash, lambda: box.command("unpin", "m")):
        wait_for(is_as_desired)
        upset()
    wait_for(is_as_desired)
    assert "the daemon brings that release back" in capsys.readouterr().err
    sent = json.loads((box.state / "profiles/roof.yaml").read_text())
    assert (sent["extends"], sent["thermal"], sent["battery"]) == (
        "battery",
        {"hold": "70"},
        {"last_until": "06:30"},
    )
    assert "connected to" in (log := box.log.read_text()) and ": live." in log


@pytest.mark.slow
def test_settings_and_removals_reach_a_device_that_was_off_and_a_refused_one_is_undone(yard):
    box = yard.box("a")
    yard.deploy(0)
    box.stop()
    for words in ("pin m int8", "set-profile battery"):
        assert yard.send(words).json["counts"] == {"sent": 1}
    assert yard.listed()["a"]["differences"] == ["Changes wait for its return."]
    box.start()
    wait_for(lambda: (box.pinned(), box.profile()) == ("int8", "battery"))
    refused = yard.send("pin m int9")
    assert refused.code == 1 and "Did you mean 'int8'" in refused.json["devices"]["a"]["message"]
    wait_for(lambda: not yard.listed()["a"]["differences"])
    assert box.pinned() == "int8"
    box.stop()
    yard.send("remove m")
    yard.box("b")
    yard.deploy(1)
    box.start()
    wait_for(lambda: (box.runs(), box.pinned()) == (yard.release(1), None))  # the pin went with the removal
    box.stop()
    yard.send("remove m")
    box.start()
    wait_for(lambda: not (box.state / "models/m").exists())


def test_the_advice_on_a_pin_is_the_command_that_lifts_it(yard):
    box = yard.box("a")
    yard.deploy(0)
    box.command("pin", "m", "int8")
    wait_for(lambda: "'edgeq unpin m' on the device" in yard.fleet("show", "a").out)
    yard.send("pin m int8")
    wait_for(lambda: "'edgeq fleet send unpin m --device a'" in yard.fleet("show", "a").out)
    assert yard.fleet("send", "unpin", "m", "--device", "a").code == 0 and box.pinned() is None
    assert yard.send("pin m source").code == 0 and box.pinned() == "float"


def test_a_device_that_is_enrolled_later_gets_what_its_tags_call_for(yard):
    yard.box("n1", "--tag", "north")
    yard.box("s1", "--tag", "south")
    yard.deploy(0)
    yard.deploy(1, 0, "--tag", "north")
    yard.send("pin m int8", "--tag", "north")
    north, south = yard.box("n2", "--tag", "north"), yard.box("s2", "--tag", "south")
    wait_for(lambda: (north.runs(), north.pinned()) == (yard.release(1), "int8"))
    wait_for(lambda: (south.runs(), south.pinned()) == (yard.release(0), None))


@pytest.mark.slow
def test_a_device_whose_tags_change_gets_what_the_new_ones_call_for(yard):
    yard.box("s1", "--tag", "south")
    moving = yard.box("n1", "--tag", "north")
    yard.deploy(0, 0, "--tag", "south")
    yard.deploy(1, 0, "--tag", "north")
    moving.stop()
    moving.config.write_text(moving.config.read_text().replace("north", "south"))
    moving.start()
    assert "1 device(s) got what their tags call for" in yard.fleet("resume").err
    wait_for(lambda: moving.runs() == yard.release(0))


def test_clean_restarts_do_not_end_a_release_and_crashes_that_finish_nothing_do(yard):
    box = yard.box("a")
    for model, how, outcome in ((0, signal.SIGTERM, "live"), (1, signal.SIGKILL, "failed")):
        (box.folder / "held").unlink(missing_ok=True)
        box.hold.touch()
        operator = yard.operator_process(*yard.deploy_words(model))
        for _ in range(7 if outcome == "live" else 5):
            wait_for((box.folder / "held").exists)
            box.stop(how)
            (box.folder / "held").unlink()
            box.start()
        box.hold.unlink()
        assert finish(operator)[1]["counts"] == {outcome: 1}
    assert box.runs() == yard.release(0) and box.json("status")["staged"] == []


def test_a_forgotten_device_stays_forgotten_and_the_journal_is_pruned(yard, monkeypatch):
    monkeypatch.setattr(journal, "KEPT_CHANGES", 2)
    box, lost = yard.box("a"), yard.box("lost")
    yard.deploy(0)
    lost.stop()
    yard.deploy(1)
    assert yard.fleet("forget", "lost").code == 0
    for _ in range(3):
        yard.send("probe")
    yard.broker.restart()
    heard = yard.broker.subscribe()
    assert yard.fleet("resume").code == 0
    assert heard.wait("desired") and not [topic for topic, _ in heard.messages if "/lost/" in topic]
    with closing(sqlite3.connect(yard.home.journal_file)) as database:
        assert database.execute("SELECT count(*) FROM changes, outcomes WHERE id = change").fetchone() == (2,)
    box.wipe()  # the deploys have left the journal, and still hold
    wait_for(lambda: box.runs() == yard.release(1))


def test_a_dry_run_names_the_wave_that_each_device_then_gets(yard):
    for name in "abc":
        yard.box(name)
    planned = yard.deploy(0, 0, "--dry-run", "--waves", "1,50,100").json["devices"]
    done = yard.deploy(0, 0, "--waves", "1,50,100").json["devices"]
    waves = {name: outcome["wave"] for name, outcome in planned.items()}
    assert sorted(waves.values()) == [1, 2, 3]
    assert waves == {name: outcome["wave"] for name, outcome in done.items()}


def test_a_dry_run_sends_nothing_and_separate_rollouts_run_side_by_side(yard):
    first, second, third = yard.box("a"), yard.box("b"), yard.box("c")
    heard = yard.broker.subscribe()
    planned = yard.deploy(0, 0, "--dry-run", "--waves", "1,100").json
    assert (planned["status"], planned["waves"], planned["counts"]) == ("dry run", [1, 2], {"not sent": 3})
    assert not heard.documents("desired") and not yard.fleet("history", "--json").json["changes"]

    first.hold.touch()
    slow = yard.operator_process(*yard.deploy_words(0), "--device", "a")
    wait_for((first.folder / "held").exists)
    assert "unfinished on a" in yard.deploy(1).err
    assert yard.deploy(1, 0, "--device", "b,c", *PAUSED).json["status"] == "paused"
    assert "Name one by its id" in yard.fleet("halt").err
    assert yard.fleet("approve", "--json").json["counts"] == {"live": 2}
    first.hold.unlink()
    assert finish(slow)[0] == 0
    assert [box.runs() for box in (first, second, third)] == [
        yard.release(0),
        yard.release(1),
        yard.release(1),
    ]
