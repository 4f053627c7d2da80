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
from edgeq.fleet.wire import Document, parse_name

EXAMPLE = "edgeq fleet show pi-1 --broker mqtt://localhost:1883"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="DEVICE", type=argument(parse_name))
    add_connection(parser)


def _print_device(device: Device, full_state: Document) -> None:
    state = device.state
    facts = {
        device.id: "online" if device.online else "offline",
        "edgeq": state.version,
        "tags": ", ".join(state.tags) or None,
        "profile": state.profile,
        "strategy": state.strategy,
        "heat": figure(device.celsius, "{:.1f} °C"),
        "battery": figure(device.battery_percent, "{:.0f}%"),
        "free disk": size(device.metrics.disk_free_bytes),
        "revision": state.revision or None,
        "obeys": ", ".join(state.keys or ["no key"]),
        "rejected": counts_text(state.rejected) or None,
    }
    print_table(("", ""), list(facts.items()))
    if state.duplicate_id:
        say("Two devices claim this id. Give each its own 'device'.")
    say(*(*(f"Differs: {each}" for each in device.differences), *device.troubles))
    for name, model in device.models.items():
        in_full = full_state["models"][name]
        say("", f"{name} ({(model.sha256 or '')[:12]}): {in_full.get('reason') or ''}")
        if model.errors:
            say(f"{model.errors:,} of the applications' calls failed.")
        try:
            print_table(*card_table([Card.from_json(card) for card in in_full["variants"]], model.active))
        except (KeyError, TypeError, ValueError, OverflowError, AttributeError):
            say("Its cards cannot be read. See them with --json.")
    if state.releases:
        say("")
        rows = [
            (key, each.name, each.label, each.status, each.message) for key, each in state.releases.items()
        ]
        print_table(("release", "model", "label", "outcome", ""), rows)


def run(arguments: argparse.Namespace) -> None:
    device, reports = show(**fleet_keywords(arguments))
    if arguments.json:
        print_json(device.to_json() | reports)
    else:
        _print_device(device, reports["state"])
