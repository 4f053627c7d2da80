from __future__ import annotations

import argparse

from edgeq.cli.fleet.options import add_connection, connection_from
from edgeq.cli.fleet.outcomes import counts_text, describe, print_outcomes
from edgeq.cli.options import positive
from edgeq.cli.output import print_json, print_table, say, warn
from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.history import update_outcomes
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.journal import open_journal
from edgeq.fleet.operator.session import Session
from edgeq.fleet.settings import FleetSettings
from edgeq.units import parse_integer

EXAMPLE = "edgeq fleet history --last 5"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="show each device's outcome of this change")
    parser.add_argument("--last", metavar="N", type=positive(parse_integer), default=20, help="(default: 20)")
    add_connection(parser)


def _devices(settings: FleetSettings) -> dict[str, Device]:
    try:
        with Session(settings, ["state"]) as session:
            return session.devices
    except EdgeqError as error:
        warn(f"edgeq: {error} Outcomes are as last heard.")
        return {}


def run(arguments: argparse.Namespace) -> None:
    home, settings = Home(arguments.home), connection_from(arguments).settings()
    if not home.path.is_dir():
        raise InputError(f"{home.path}: holds no fleet. Run 'edgeq fleet init', or pass --home.")
    with open_journal(home.journal_file, settings.name) as journal:
        changes = [change for change in journal.changes() if arguments.id in (None, change.id)][
            -arguments.last :
        ]
        if arguments.id and not changes:
            raise InputError(f"No change has the id '{arguments.id}'. See 'edgeq fleet history'.")
        devices = _devices(settings) if changes else {}
        for change in changes:
            update_outcomes(journal, change, devices)
        entries = [describe(change, journal.outcomes(change)) for change in changes]
    if arguments.json:
        print_json({"changes": entries})
    elif not entries:
        say("Nothing has been sent from this folder.")
    else:
        keys = ("id", "time", "who", "what", "status")
        rows = [(*(entry[key] for key in keys), counts_text(entry["counts"])) for entry in entries]
        print_table((*keys, "devices"), rows)
        if arguments.id:
            say()
            print_outcomes(changes[0], entries[0]["devices"], limit=None)
