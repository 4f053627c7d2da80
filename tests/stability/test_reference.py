"""Every entry of docs/reference.md still works."""

import json
import pkgutil
import re

import pytest

import edgeq
from edgeq import kernels
from edgeq.cli.main import main
from edgeq.errors import EdgeqError, InputError, TargetError
from edgeq.fleet.wire import topic
from tests.fleet.pretend import write_model
from tests.fleet.site import Site
from tests.stability.listed import ROOT, parser_flags, table


def test_the_commands_and_flags_are_those_listed():
    groups = {group: flags for (group,), flags in table("Shared flags")}
    listed = {
        command: {*own, *(flag for group in shared for flag in groups[group])}
        for (command,), _, own, shared in table("Commands")
    }
    assert {command: set(flags) for command, flags in parser_flags().items()} == listed


def test_errors_keep_their_exit_codes():
    assert [error.exit_code for error in (EdgeqError, InputError, TargetError)] == [1, 2, 3]


def test_the_python_names_are_those_listed(device):
    listed = {place: names for (place,), names in table("Python names")}
    for place, names in listed.items():
        holder = edgeq.Model("m", device.state) if place == "edgeq:Model" else pkgutil.resolve_name(place)
        assert [name for name in names if not hasattr(holder, name)] == []
    assert (set(edgeq.__all__), set(kernels.__all__)) == (set(listed["edgeq"]), set(listed["edgeq.kernels"]))


def test_the_environment_variables_are_those_listed():
    read = {
        name for path in ROOT.glob("edgeq/**/*.py") for name in re.findall(r'"(EDGEQ_\w+)"', path.read_text())
    }
    assert read == {name for (name,), _ in table("Environment")}


def test_the_topics_are_those_listed():
    (((pattern,), kinds),) = table("Topics")
    assert topic("FLEET", "DEVICE", "KIND") == pattern
    assert {path.stem for path in ROOT.glob("edgeq/fleet/schemas/*.json")} == set(kinds)


def assert_listed_keys(documents, for_fleet):
    for commands, under, keys in table("JSON keys"):
        for command in (each for each in commands if each.startswith("fleet") == for_fleet):
            found = [documents[command]]
            for step in under[0].split(".") if under else ():
                if step == "*":
                    found = [x for each in found for x in (each.values() if isinstance(each, dict) else each)]
                else:
                    found = [each[step] for each in found]
            assert found and all(set(keys) <= set(each) for each in found), (command, under)


@pytest.mark.slow
def test_each_command_prints_its_listed_keys(device, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("EDGEQ_CONFIG", str(device.config))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source, small = device.current().resolve(), tmp_path / "small.tflite"
    documents = {}
    for words in (
        *(
            ["probe"],
            ["inspect", source],
            ["quantize", source, "-o", small, "-p", "fp16", "--effort", "fast"],
        ),
        *(["compare", source, small], ["status"], ["run", "--once"], ["add", "n", source, "-p", "fp16"]),
        *(["pin", "m", "fp16"], ["unpin", "m"], ["simulate", "m", "--scenario", "memory-squeeze"]),
        *(["build", "m"], ["savings"], ["remove", "n"], ["doctor"]),
        ["dequantize", ROOT / "tests/formats/checkpoint/stored_v1/packed.safetensors", "-o", tmp_path / "w"],
    ):
        assert main([*map(str, words), "--json"]) == 0
        documents[words[0]] = json.loads(capsys.readouterr().out)
    assert_listed_keys(documents, for_fleet=False)


def test_each_fleet_command_prints_its_listed_keys(tmp_path):
    with Site(tmp_path) as site:
        site.device("pi-1")
        commands = (
            *(["init"], ["list"], ["show", "pi-1"], ["send", "cancel", "--all"]),
            *(["deploy", "m", write_model(tmp_path / "m.tflite"), "--no-check"], ["history"]),
        )
        documents = {f"fleet {words[0]}": site.fleet(*words, "--json").json for words in commands}
    assert_listed_keys(documents, for_fleet=True)
