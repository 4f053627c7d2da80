from __future__ import annotations

import argparse
import shlex

from edgeq.api.fleet.enrolling import init
from edgeq.cli.fleet.options import add_fleet, add_names, fleet_keywords
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, say, warn
from edgeq.fleet.operator.home import Home

EXAMPLE = "edgeq fleet init --broker mqtts://hub.local:8883 --device pi-1 --tag north"


def configure(parser: argparse.ArgumentParser) -> None:
    add_fleet(parser)
    add_names(parser, "--device", "ID", "enrol this device; may be repeated, now or in a later run")
    add_names(parser, "--tag", "TAG", "tag the devices that this run enrols")
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    made = init(**fleet_keywords(arguments), on_note=warn)
    home, key, configs = Home(arguments.home), made.public_key, made.configs
    conf, acl = made.broker_folder / "mosquitto.conf", made.broker_folder / "acl"
    if arguments.json:
        devices = {name: str(path) for name, path in configs.items()}
        print_json({"fleet": made.fleet, "public_key": key, "mosquitto_conf": str(conf), "devices": devices})
        return
    for path in [*([conf, acl] if made.is_new else []), *list(configs.values())[:1]]:
        say(f"# {path}")
        say(*path.read_text().splitlines(), "")
    say(f"The signing key is {home.key_file}. Back it up. Its public half is {key}")
    if not made.is_new:
        say("1. Make the broker read its passwords again: send it SIGHUP, or restart it.")
    else:
        say(f"1. Start the broker: mosquitto -c {shlex.quote(str(conf))}")
    say(f"2. Copy each folder in {home.path / 'devices'} to its device; there: edgeq run --config edgeq.yaml")
    say("3. See them: edgeq fleet list")
    if not made.broker.tls:
        say("mqtt:// sends passwords and models in the clear. Beyond one machine, use --broker mqtts://HOST.")
