from __future__ import annotations

import argparse

from edgeq.api.fleet.viewing import history
from edgeq.cli.fleet.options import add_connection, fleet_keywords
from edgeq.cli.fleet.outcomes import counts_text, print_outcomes
from edgeq.cli.options import positive
from edgeq.cli.output import print_json, print_table, say, warn
from edgeq.units import parse_integer

EXAMPLE = "edgeq fleet history --last 5"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("identity", metavar="ID", nargs="?", help="show each device's outcome of this change")
    parser.add_argument("--last", metavar="N", type=positive(parse_integer), help="(default: 20)")
    add_connection(parser)


def run(arguments: argparse.Namespace) -> None:
    results = history(**fleet_keywords(arguments), on_note=warn)
    entries = [result.to_json() for result in results]
    if arguments.json:
        print_json({"changes": entries})
    elif not entries:
        say("Nothing has been sent from this folder.")
    else:
        keys = ("id", "time", "who", "what", "status")
        rows = [(*(entry[key] for key in keys), counts_text(entry["counts"])) for entry in entries]
        print_table((*keys, "devices"), rows)
        if arguments.identity:
            say("")
            print_outcomes(results[0], limit=None)
