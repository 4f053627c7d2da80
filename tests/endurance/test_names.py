"""Hostile names stay text, and private files stay private."""

import os
import stat
from dataclasses import replace

import pytest

import edgeq
from edgeq.cli.main import main
from edgeq.errors import InputError
from edgeq.fleet.wire import parse_name
from edgeq.formats.tflite.builder import GraphBuilder
from tests.devices import eventually
from tests.endurance.stores import command, forked_daemon
from tests.fleet.site import run_fleet
from tests.tiny_models import images, save

HOSTILE = [
    "..",
    ".",
    "",
    "../m",
    "/m",
    "m/..",
    "*",
    "+",
    "#",
    "m\n",
    "m\0",
    "\x1b[2J",
    "[red]m",
    "<b>",
    "m" * 65,
]


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_a_hostile_name_is_refused_as_text_and_touches_nothing(device, stocked, capsys, name):
    before = sorted(device.folder.rglob("*")), device.files()
    for words in (("add", name, stocked.source), ("remove", name), ("pin", name, "int8"), ("pin", "m", name)):
        assert command(device, *words) == 2
        assert capsys.readouterr().err[:-1].isprintable()
    for use in (parse_name, lambda name: edgeq.Model(name, device.state)):  # devices and tags; applications
        with pytest.raises(InputError):
            use(name)
    assert (sorted(device.folder.rglob("*")), device.files()) == before


def test_a_hostile_layer_or_port_is_shown_as_text(tmp_path, capsys):
    name, net = "../[red]<b>\x1b[2J*", GraphBuilder()
    model = net.model(**{name: net.softmax(net.input(name + "in", (1, 4)))})
    assert (
        main(["inspect", str(save(replace(model, description=name), tmp_path / "m.tflite")), "--layers"]) == 0
    )
    shown = capsys.readouterr().out
    assert "../[red]<b>" in shown and "\x1b" not in shown


def is_open_to_others(path, top):
    reachable = all(each.stat().st_mode & 0o011 for each in path.parents if each.is_relative_to(top))
    return reachable and bool(stat.S_IMODE(path.stat().st_mode) & 0o077)


def test_socket_keys_and_inputs_are_closed_whatever_the_umask(device, stocked, playback):
    device.configure("models: {m: {keep_inputs: 16, keep_every: 1h}}")
    home, umask = device.folder / "home", os.umask(0)
    try:
        assert command(device, "add", "m", stocked.newer, "--data", stocked.samples) == 0
        assert run_fleet("init", "--broker", "mqtt://127.0.0.1:1883", "--home", home).code == 0
        with forked_daemon(device), edgeq.Model("m", device.state) as model:
            eventually(lambda: model(images(1)).size and any(device.state.rglob("input-*.npz")))
            private = [device.state / "control.sock", *device.state.rglob("*.npz"), *home.rglob("*.key")]
            assert len(private) >= 5 and not [
                each for each in private if is_open_to_others(each, each.parent)
            ]
    finally:
        os.umask(umask)
