"""Flags, signatures, checks, the store and the wire all agree with the options' declarations."""

import importlib
import inspect
import json
from pathlib import Path

import pytest

import edgeq
from edgeq.agent.building.requests import stored_request
from edgeq.api.fleet.connection import Connection
from edgeq.api.fleet.deploying import deploy
from edgeq.api.quantizing import quantize
from edgeq.cli.options import Parser
from edgeq.errors import InputError
from edgeq.fleet.operator.deploy_options import DeployOptions
from edgeq.fleet.sent_options import LATER_NAMES
from edgeq.fleet.wire import OPTION_PROTOCOLS
from edgeq.options.groups import AddOptions, BuildOptions, CompareOptions, QuantizeOptions
from edgeq.store.arrival import Given, identify
from edgeq.store.checksummed import read_checksummed
from edgeq.store.records import Release
from edgeq.store.store import Store
from tests.fleet.schemas import SCHEMAS

STORED = Path(__file__).parent / "stability/version-1/store/models/m/releases/f15c13b6cd4f-1d27db60"
COMMANDS = {
    "quantize": (quantize, QuantizeOptions),
    "compare": (edgeq.compare, CompareOptions),
    "add": (edgeq.add, AddOptions),
    "fleet.deploy": (deploy, DeployOptions),
}


def keywords_of(group):
    return {option.keyword or name: option for name, option in group.declared().items()}


def call(command, folder, **keywords):
    """On a model that is not there, so it ends at the first check that fails."""
    model = folder / "absent.tflite"
    if command == "add":
        return edgeq.add("m", model, state_dir=folder, **keywords)
    if command == "fleet.deploy":
        return deploy("m", model, connection=Connection(folder), **keywords)
    return COMMANDS[command][0](model, **keywords)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_function_has_a_keyword_for_each_flag_and_no_other(command):
    function, group = COMMANDS[command]
    importlib.import_module(f"edgeq.cli.{command}").configure(parser := Parser(add_help=False))
    flags = {action.dest for action in parser._actions} - {"json"}
    keywords = set(inspect.signature(function).parameters) - {"progress"}
    if function is deploy:  # several flags make up its connection, and no target means all
        flags -= {"home", "broker", "fleet", "config", "all"}
        keywords -= {"connection", "on_note"}
    assert keywords == flags >= keywords_of(group).keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_function_checks_every_option_before_any_work(command, tmp_path):
    for keyword, option in keywords_of(COMMANDS[command][1]).items():
        if option.parse not in (None, str):
            with pytest.raises(InputError, match=f"^{keyword}: "):
                call(command, tmp_path, **{keyword: "\n"})
    with pytest.raises(InputError, match="image_std: '0' is not above zero"):
        call(command, tmp_path, image_std=[1, 0, 1])
    with pytest.raises(TypeError, match="sample_rat"):
        call(command, tmp_path, sample_rat=8000)
    assert not list(tmp_path.iterdir())


def test_the_schema_of_an_order_lists_the_options_that_it_may_hold():
    order = SCHEMAS["desired"]["properties"]["order"]["contentSchema"]
    release = order["properties"]["releases"]["items"]["properties"]
    later = {name for name, protocol in OPTION_PROTOCOLS.items() if protocol > 2}
    assert set(release["options"]["propertyNames"]["enum"]) == OPTION_PROTOCOLS.keys() - later
    assert release["later_options"]["properties"].keys() == later | LATER_NAMES.keys()


def test_the_same_files_and_options_keep_the_id_that_version_1_gave_them():
    stored = read_checksummed(STORED / "origin.json", dict)
    given = Given(STORED / "source.tflite", options=BuildOptions.checked(stored["options"]))
    release = identify(given).release
    assert (release.id, release.to_json()["options"]) == (stored["id"], stored["options"])


def test_an_option_of_a_later_edgeq_is_ignored_and_kept(tmp_path):
    stored = read_checksummed(STORED / "origin.json", dict)
    stored["options"] |= {"image_mean": [1, 2, 3], "also": {"s": "samples/s.tflite"}, "lens": [2, {"a": 1}]}
    release = Release.from_json(stored)
    assert json.loads(json.dumps(release.to_json()))["options"] == stored["options"]
    request = stored_request(Store(tmp_path), "m", release, None)
    assert (request.effort, request.image_mean, list(request.also)) == ("fast", (1, 2, 3), ["s"])
