from __future__ import annotations

import argparse
import shlex

from edgeq.api.fleet import read_settings
from edgeq.cli.fleet.options import add_fleet, add_names
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, say
from edgeq.errors import InputError
from edgeq.fleet.operator.enrolment import Enrolment
from edgeq.fleet.operator.home import Home
from edgeq.fleet.settings import DEFAULT_FLEET, parse_broker

EXAMPLE = "edgeq fleet init --broker mqtts://hub.local:8883 --device pi-1 --tag north"
DEFAULT_BROKER = "mqtt://127.0.0.1:1883"
FIRST_DEVICE = "device-1"


def configure(parser: argparse.ArgumentParser) -> None:
    add_fleet(parser)
    add_names(parser, "--device", "ID", "enrol this device; may be repeated, now or in a later run")
    add_names(parser, "--tag", "TAG", "tag the devices that this run enrols")
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    home = Home(arguments.home)
    saved = read_settings(home.config_file) if home.config_file.exists() else None
    fleet = arguments.fleet or (saved.name if saved else DEFAULT_FLEET)
    broker = (
        saved.brokers[0]
        if saved and not arguments.broker
        else parse_broker(arguments.broker or DEFAULT_BROKER)
    )
    if saved and (fleet != saved.name or broker not in saved.brokers):
        raise InputError(
            f"{home.path}: already holds the fleet '{saved.name}' on {saved.brokers[0]}. Pass another --home."
        )
    enrolment = Enrolment(home, fleet, broker)
    key = enrolment.create_fleet().public_key
    names = arguments.device or ([] if saved else [FIRST_DEVICE])
    configs = {name: enrolment.add_device(name, arguments.tag, key) for name in names}
    conf, acl = enrolment.broker_folder / "mosquitto.conf", enrolment.broker_folder / "acl"
    if arguments.json:
        devices = {name: str(path) for name, path in configs.items()}
        print_json({"fleet": fleet, "public_key": key, "mosquitto_conf": str(conf), "devices": devices})
        return
    for path in [*([] if saved else [conf, acl]), *list(configs.values())[:1]]:
        say(f"# {path}")
        for line in [*path.read_text().splitlines(), ""]:
            say(line)
    say(f"The signing key is {home.key_file}. Back it up. Its public half is {key}")
    if saved:
        say("1. Make the broker read its passwords again: send it SIGHUP, or restart it.")
    else:
        say(f"1. Start the broker: mosquitto -c {shlex.quote(str(conf))}")
    say(f"2. Copy each folder in {home.path / 'devices'} to its device; there: edgeq run --config edgeq.yaml")
    say("3. See them: edgeq fleet list")
    if not broker.tls:
        say("mqtt:// sends passwords and models in the clear. Beyond one machine, use --broker mqtts://HOST.")
