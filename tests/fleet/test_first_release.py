"""Operator and device may differ by a release. The stored files are the first release's; never edit them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from jsonschema import Draft202012Validator

from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.intents import intent_of
from edgeq.fleet.operator.standing import Member, catch_up
from edgeq.fleet.orders import Desired
from edgeq.fleet.wire import encode
from edgeq.options.groups import SampleOptions
from tests.fleet.pretend import write_model

STORED = Path(__file__).with_name("stored_first_release")  # after: deploy, deploy, pin, rollback
VERSION_2 = Path(__file__).parents[1] / "stability/version-2"
FIRST_KEYS = ("id", "name", "model", "data", "gates")


def journal_from(script, folder):
    with closing(sqlite3.connect(Home(folder).journal_file)) as database:
        database.executescript(script.read_text())
    return Home(folder).journal("default")


def test_its_journals_pins_and_rollbacks_become_the_desired_state(tmp_path):
    with journal_from(STORED / "journal.sql", tmp_path) as journal:
        first, second = (change.id for change in journal.changes("rollout"))
        desired = intent_of(journal, "old").desired(journal)
    assert ([each.id for each in desired.releases], desired.withdrawn) == ([first], (second,))
    assert desired.pin_of("m") == "int8"
    assert desired.revision > json.loads((STORED / "state.json").read_text())["revision"]


def test_a_journal_and_an_order_of_version_2_mean_the_same(tmp_path):
    stored = Desired.from_json(json.loads((VERSION_2 / "desired-order.json").read_text()))
    with journal_from(VERSION_2 / "journal.sql", tmp_path) as journal:
        assert intent_of(journal, "pi-1").desired(journal) == stored
        catch_up(journal, {"pi-2": Member(["north"], 2)})
        later = intent_of(journal, "pi-2").desired(journal)
    assert (later.releases, later.pin_of("meter")) == (stored.releases, "int8")
    assert (stored.releases[0].options, stored.releases[0].probation.seconds) == (
        SampleOptions(task="boxes"),
        60,
    )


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
        yard.wait_device("a", lambda device: device.state["commands"].get(command) == "done")  # noqa: B023
        box.stop()
        box.start()
        yard.wait_device("a", lambda device: device.release_status(identity) == "reverted")  # noqa: B023
        assert box.runs() == (yard.release(0) if command == "rollback" else None)


def test_an_upgraded_device_takes_over_its_ledger_and_does_not_undo_the_rollback(yard):
    box = yard.box("old", start=False)
    (box.state / "fleet").mkdir(parents=True)
    shutil.copy(STORED / "ledger.json", box.state / "fleet")
    box.start()
    state = yard.wait_device("old", lambda device: "reverted" in " ".join(device.differences)).state
    assert state["epoch"] == "" and [each["status"] for each in state["releases"].values()] == [
        "replaced",
        "reverted",
    ]
