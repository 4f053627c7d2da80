"""Operator and device may differ by a release. The stored files are the first release's; never edit them."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.targets import Member
from edgeq.fleet.orders import Desired
from edgeq.fleet.parsing import parse
from edgeq.fleet.wire import encode
from edgeq.options.groups import SampleOptions
from tests.broker import wait_for
from tests.fleet.pretend import write_model
from tests.fleet.site import ROOT

STORED = Path(__file__).with_name("stored_first_release")  # after: deploy, deploy, pin, rollback
SECOND = Path(__file__).with_name("stored_second_journal")  # five devices, and a rollout that is paused
VERSION_2 = Path(__file__).parents[1] / "stability/version-2"
FIRST_COMMIT = "5d90e73"
FIRST_KEYS = ("id", "name", "model", "data", "gates")


def journal_from(script, folder):
    with closing(sqlite3.connect(Home(folder).journal_file)) as database:
        database.executescript(script.read_text())
    return Home(folder).journal("default")


def test_its_journals_pins_and_rollbacks_become_the_desired_state(tmp_path):
    with journal_from(STORED / "journal.sql", tmp_path) as journal:
        first, second = (change.id for change in journal.changes()[:2])
        desired, revision = journal.table().share("old").desired, journal.table().revisions()["old"]
    assert ([each.id for each in desired.releases], desired.withdrawn) == ([first], (second,))
    assert desired.pin_of("m") == "int8"
    assert revision > json.loads((STORED / "state.json").read_text())["revision"]


def test_a_journal_and_an_order_of_version_2_mean_the_same(tmp_path):
    stored = parse(Desired, json.loads((VERSION_2 / "desired-order.json").read_text()))
    with journal_from(VERSION_2 / "journal.sql", tmp_path) as journal:
        assert journal.table().share("pi-1").desired == replace(stored, revision=0)
        assert journal.table().revisions()["pi-1"] > stored.revision
        later = journal.table().share("pi-2", Member(("north",), 2)).desired
    assert (later.releases, later.pin_of("meter")) == (stored.releases, "int8")
    assert (stored.releases[0].options, stored.releases[0].probation.seconds) == (
        SampleOptions(task="boxes"),
        60,
    )


def test_a_journal_of_version_2_with_a_paused_rollout_wants_the_same_and_can_be_halted(site):
    stored = parse(dict[str, Desired], json.loads((SECOND / "desired.json").read_text()))
    with journal_from(SECOND / "journal.sql", site.home.path) as journal:
        assert journal.enrol({"later": Member(("north",), 4), "s2": Member(("south",), 4)}) == ["later"]
        for name, wanted in stored.items():
            desired = journal.table().share(name).desired
            assert replace(desired, revision=wanted.revision, fallbacks=()) == wanted
        before = journal.table().share("s1").desired
    assert site.fleet("halt", "--json").json["status"] == "halted"
    with site.home.journal("default") as journal:
        after = journal.table().share("s1").desired
    assert (
        after.releases == before.fallbacks == stored["s2"].releases
        and after.fallbacks[0].label == "v1.tflite"
    )


def test_a_ledger_of_0_2_0_is_read_whole(tmp_path):
    stored = json.loads(Path(shutil.copy(SECOND / "ledger.json", tmp_path)).read_text())["entries"]
    entries = Ledger(tmp_path).entries
    assert (
        entries.desired.pin_of("m") == "int8" and list(entries.applied_settings) == stored["applied_settings"]
    )
    written = json.loads(encode(entries.releases))
    assert all(record.items() <= written[key].items() for key, record in stored["releases"].items())


def test_its_device_gets_orders_that_it_can_read_and_none_that_it_would_misread(site, tmp_path):
    heard, state = site.broker.subscribe(), json.loads((STORED / "state.json").read_text())
    state |= {"keys": [site.home.read_signer().public_key], "revision": 1}
    heard.publish("edgeq/v1/default/old/state", encode(state), retain=True)
    heard.publish("edgeq/v1/default/old/status", encode({"online": True}), retain=True)
    deploy = (
        "deploy",
        "m",
        write_model(tmp_path / "m"),
        "--no-check",
        "--timeout",
        "0.1",
        "--probation",
        "0.1",
    )
    assert "too old for --task" in site.fleet(*deploy, "--task", "boxes").err
    site.fleet("send", "pin", "m", "float", "--all", "--timeout", "0.1")
    assert json.loads(heard.wait("cmd")["order"])["arguments"] == ["m", "float"]
    site.fleet(*deploy)
    order = json.loads(heard.wait("desired", lambda envelope: '"gates"' in envelope["order"])["order"])
    schema = json.loads((STORED / "desired-schema.json").read_text())
    Draft202012Validator(schema["properties"]["order"]["contentSchema"]).validate(order)


@pytest.mark.slow
def test_its_daemon_is_not_said_to_have_left_samples_that_it_keeps(yard, tmp_path):
    archive = subprocess.run(["git", "archive", FIRST_COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's history")
    (source := tmp_path / "first").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    old, late = yard.box("old", start=False), yard.box("late")
    (old.folder / "quick.yaml").write_text("build: {precisions: [int8], effort: fast}")
    words = [sys.executable, "-m", "edgeq", "run", "--config", old.config]
    daemon = subprocess.Popen(words, cwd=source, stderr=yard.enter_context(old.log.open("a")))
    yard.callback(daemon.wait)
    yard.callback(daemon.kill)
    assert yard.wait_device("old", lambda device: device.online).state.protocol == 1
    for release in ((0, 0), (0, 0)):
        yard.deploy(*release)
    assert yard.send("rollback m").json["counts"] == {"done": 2}  # the same samples, so nothing is kept
    yard.deploy(0, 1)
    outcomes = yard.send("rollback m").json["devices"]
    assert (outcomes["old"]["status"], outcomes["late"]["status"]) == ("failed", "done")
    assert old.runs() == yard.release(0, 1) and "withdrawn samples" in outcomes["old"]["message"]
    yard.deploy(0, 0)  # as that message advises
    assert old.runs() == yard.release(0, 0)

    late.hold.touch()
    operator = yard.operator_process(*yard.deploy_words(0, 1), "--waves", "100")
    wait_for(lambda: old.runs() == yard.release(0, 1))
    operator.kill()
    operator.wait()
    assert yard.fleet("halt", "--json").json["devices"]["old"]["status"] == "stuck"
    assert yard.fleet("history", "--json").json["changes"][-1]["devices"]["old"]["status"] == "stuck"


def test_its_operators_rollback_and_removal_hold_though_its_desired_state_stays(yard):
    box, heard = yard.box("a"), yard.broker.subscribe()
    for counter, command in enumerate(("rollback", "remove"), 1):
        yard.deploy(0)
        identity = yard.deploy(1).json["id"]
        order = json.loads(heard.wait("desired", lambda sent: identity in sent["order"])["order"])  # noqa: B023
        releases = [{key: each[key] for key in FIRST_KEYS} for each in order["releases"]]
        first_form = yard.order(
            "a", "desired", revision=order["revision"] + 1, releases=releases, withdrawn=[]
        )
        heard.publish("edgeq/v1/default/a/desired", first_form, retain=True)
        one_off = {"id": command, "counter": counter, "command": command, "arguments": ["m"]}
        heard.publish("edgeq/v1/default/a/cmd", yard.order("a", "cmd", **one_off))
        yard.wait_device("a", lambda device: device.state.commands.get(command) == "done")  # noqa: B023
        box.stop()
        box.start()
        yard.wait_device("a", lambda device: device.release(identity).status == "reverted")  # noqa: B023
        assert box.runs() == (yard.release(0) if command == "rollback" else None)


def test_an_upgraded_device_takes_over_its_ledger_and_does_not_undo_the_rollback(yard):
    box = yard.box("old", start=False)
    (box.state / "fleet").mkdir(parents=True)
    shutil.copy(STORED / "ledger.json", box.state / "fleet")
    box.start()
    state = yard.wait_device("old", lambda device: "reverted" in " ".join(device.differences)).state
    assert state.epoch == "" and [each.status for each in state.releases.values()] == [
        "replaced",
        "reverted",
    ]
