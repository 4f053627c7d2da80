import json
import re
import shlex
import signal
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgeq.api.fleet.connection import read_settings
from edgeq.cli.fleet import SUBCOMMANDS, parse
from edgeq.cli.fleet.watch import frame
from edgeq.cli.main import main
from edgeq.fleet import settings
from edgeq.fleet.operator.session import BrokerSession, Message
from edgeq.fleet.wire import encode
from tests.broker import free_port, wait_for
from tests.fleet.pretend import write_model
from tests.fleet.site import ROOT, run_fleet

HOSTILE = '[red]\x1b[2J"}\n\ud800'


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_help_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit):
        main(["fleet", name, "--help"])
    example = shlex.split(capsys.readouterr().out.split("example:")[1])
    assert example[:3] == ["edgeq", "fleet", name]
    assert shlex.join(example) == parse(example[2:])[0].EXAMPLE


def test_the_manuals_commands_parse_and_it_names_every_key():
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("fleet", "brokers", "security"))
    commands = re.findall(r"^edgeq fleet (.*)", manual, re.MULTILINE)
    assert len([parse(shlex.split(command)) for command in commands]) > 8
    assert not [key for key in settings._KEYS if f"`{key}`" not in manual]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Name a subcommand"),
        ("lst", "Did you mean 'list'"),
        ("list", "No broker is known"),
        ("show a/#", "cannot be a name"),
        ("send prob --all", "Did you mean 'probe'"),
        ("send pin meter --all", "pin MODEL VARIANT"),
        ("send remove ../x --all", "cannot be a name"),
        ("send probe", "--all"),
        ("send probe --all", "edgeq fleet init"),
        ("deploy meter nowhere.tflite", "no such file"),
        (f"deploy meter {__file__}", "not a TFLite model"),
        ("deploy meter m --waves 10,1,100", "rise to 100"),
        ("deploy meter m --min-quality 95", "between 0 and 1"),
        ("init --device _operator", "cannot be a name"),
    ],
)
def test_bad_usage_exits_2_with_the_fix(words, complaint):
    ran = run_fleet(*words.split())
    assert ran.code == 2 and complaint in ran.err and len(ran.err.splitlines()) == 1


def test_init_prints_both_configurations_and_no_secret_and_never_replaces_the_key(tmp_path):
    ran = run_fleet("init", "--home", tmp_path, "--device", "pi-1,pi-2")
    assert "pattern read edgeq/v1/default/%u/cmd" in ran.out and "trusted_keys" in ran.out
    key = (tmp_path / "signing.key").read_text()
    secrets = [json.loads(key)["seed"], *(path.read_text().strip() for path in tmp_path.rglob("password"))]
    assert len(secrets) == 4 and not any(secret in ran.out for secret in secrets)
    assert run_fleet("init", "--home", tmp_path, "--device", "pi-3").code == 0
    assert run_fleet("init", "--home", tmp_path, "--fleet", "other").code == 2
    assert (tmp_path / "signing.key").read_text() == key


def test_reading_needs_only_the_broker(site):
    site.device("pi-1", "--tag", "north")
    site.device("pi-2").stop()
    devices = run_fleet("list", "--broker", site.broker.url, "--json").json["devices"]
    assert [(device["id"], device["online"]) for device in devices] == [("pi-1", True), ("pi-2", False)]
    assert "1 of 1 devices online" in run_fleet("list", "--broker", site.broker.url, "--tag", "north").out
    assert "40.0 °C" in run_fleet("show", "pi-2", "--broker", site.broker.url).out
    assert run_fleet("show", "pi-3", "--broker", site.broker.url).code == 2
    assert "Did you mean 'pi-1'" in site.fleet("send", "probe", "--device", "pi1").err
    assert site.fleet("forget", "pi-2").code == 0
    assert [device["id"] for device in site.fleet("list", "--json").json["devices"]] == ["pi-1"]


def test_a_dead_broker_is_one_line(tmp_path):
    ran = run_fleet("list", "--broker", f"mqtt://127.0.0.1:{free_port()}")
    assert ran.code == 1 and "cannot be reached" in ran.err and len(ran.err.splitlines()) == 1


def test_a_faulty_device_cannot_break_a_view_or_escape_its_text(site):
    wire = site.broker.subscribe("none")
    reports = {
        "odd": {
            "online": True,
            "tags": [HOSTILE, 1],
            "models": {HOSTILE: {"active": HOSTILE, "variants": [1]}},
        },
        "wrong": {"online": 1, "tags": 1, "models": {"m": 1}, "revision": 10**400, "releases": {"r": []}},
    }
    for name, document in reports.items():
        for kind in ("status", "state", "metrics"):
            wire.publish(f"edgeq/v1/default/{name}/{kind}", encode(document), retain=True)
    wire.publish("edgeq/v1/default/odd/metrics", b'{"v":1,"snapshot":1e999}', retain=True)
    for words in ("list", "list --json", "show odd", "show odd --json", "show wrong"):
        ran = site.fleet(*words.split())
        assert ran.code == 0 and "\x1b" not in ran.out
    assert "[red]\\x1b[2J" in site.fleet("list").out
    families = {
        family.name: family for family in text_string_to_metric_families(site.fleet("prometheus").out)
    }
    assert HOSTILE.replace("\ud800", "?") in [
        each.labels["model"] for each in families["edgeq_model_info"].samples
    ]


def test_prometheus_is_served_and_unknown_readings_have_no_sample(site, tmp_path):
    site.device("pi-1")
    site.fleet("deploy", "meter", write_model(tmp_path / "m"), "--no-check")
    command = ("edgeq", "fleet", "prometheus", "--listen", "0", "--broker", site.broker.url)
    url = site.process(*command, stderr=subprocess.PIPE, text=True).stderr.readline().split()[-1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["edgeq_temperature_celsius"].value == 40 and "edgeq_battery_ratio" not in samples
    assert samples["edgeq_model_info"].labels["variant"] == "int8"


def test_watch_fits_a_large_fleet_on_one_screen_hottest_first(site):
    with BrokerSession(read_settings(site.home.config_file)) as session:
        session.deliver(
            Message(session.topic(f"d{number}", kind), encode(document))
            for number in range(1500)
            for kind, document in (
                ("status", {"online": True}),
                ("metrics", {"snapshot": {"thermal": {"celsius": number / 20}}}),
            )
        )
        assert session.loop.run_until(
            lambda: "d1499" in session.devices and session.devices["d1499"].celsius, 60
        )
        lines = frame(session, [], "heat", 24).splitlines()
    assert len(lines) < 24 and "1500 of 1500" in lines[0] and lines[4].startswith("d1499")


def test_watch_follows_the_fleet_until_interrupted(site):
    watch = site.operator_process("watch", "--interval", "0.05")
    assert b"0 of 0" in watch.stdout.readline()
    site.device("pi-1")
    wait_for(lambda: watch.stdout.readline().startswith(b"pi-1"))
    watch.send_signal(signal.SIGINT)
    assert watch.wait(60) == 0


def test_forgetting_a_device_is_in_the_history(site):
    site.device("lost").stop()
    assert site.fleet("forget", "nobody").code == 2 and site.fleet("forget", "lost").code == 0
    (change,) = site.fleet("history", "--json").json["changes"]
    assert (change["what"], change["status"], change["counts"]) == ("forget lost", "done", {"forgotten": 1})
    assert "forgotten" in site.fleet("history", change["id"]).out and site.fleet("resume").code == 0
