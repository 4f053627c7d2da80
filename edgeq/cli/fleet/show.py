from __future__ import annotations

import argparse

from edgeq.api.fleet.viewing import show
from edgeq.api.tables import card_table, figure, size
from edgeq.card import Card
from edgeq.cli.fleet.options import add_connection, fleet_keywords
from edgeq.cli.fleet.outcomes import counts_text
from edgeq.cli.options import argument
from edgeq.cli.output import print_json, print_table, say
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.wire import dig, parse_name

EXAMPLE = "edgeq fleet show pi-1 --broker mqtt://localhost:1883"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="DEVICE", type=argument(parse_name))
    add_connection(parser)


def _print_device(device: Device) -> None:
    state = device.state
    facts = {
        device.id: "online" if device.online else "offline",
        "edgeq": dig(state, str, "version"),
        "tags": ", ".join(device.tags) or None,
        "profile": dig(state, str, "profile"),
        "strategy": dig(state, str, "strategy"),
        "heat": figure(device.celsius, "{:.1f} °C"),
        "battery": figure(device.battery_percent, "{:.0f}%"),
        "free disk": size(dig(device.metrics, int, "disk_free_bytes")),
        "revision": device.revision or None,
        "obeys": ", ".join(map(str, dig(state, list, "keys") or ["no key"])),
        "rejected": counts_text(device.rejected) or None,
    }
    print_table(("", ""), list(facts.items()))
    if state.get("duplicate_id"):
        say("Two devices claim this id. Give each its own 'device'.")
    say(*(*(f"Differs: {each}" for each in device.differences), *device.troubles))
    for name, model in (dig(state, dict, "models") or {}).items():
        say("")
        say(f"{name} ({(dig(model, str, 'sha256') or '')[:12]}): {dig(model, str, 'reason') or ''}")
        if errors := device.models[name]["errors"]:
            say(f"{errors:,} of the applications' calls failed.")
        try:
            print_table(
                *card_table([Card.from_json(card) for card in model["variants"]], model.get("active"))
            )
        except (KeyError, TypeError, ValueError, OverflowError, AttributeError):
            say("Its cards cannot be read. See them with --json.")
    if releases := dig(state, dict, "releases"):
        say("")
        rows = [
            (key, *(dig(releases, str, key, part) for part in ("name", "label", "status", "message")))
            for key in releases
        ]
        print_table(("release", "model", "label", "outcome", ""), rows)


def run(arguments: argparse.Namespace) -> None:
    device = show(**fleet_keywords(arguments))
    if arguments.json:
        print_json(device.to_json() | {"state": device.state, "metrics": device.metrics})
    else:
        _print_device(device)
