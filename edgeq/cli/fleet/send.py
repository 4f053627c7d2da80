from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import checked_command, send
from edgeq.cli.fleet.options import add_connection, add_targets, fleet_keywords
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.options import positive
from edgeq.cli.output import print_json, say, with_progress
from edgeq.errors import InputError
from edgeq.fleet.orders import COMMANDS, usage
from edgeq.units import parse_seconds

EXAMPLE = "edgeq fleet send pin meter int8 --tag north"


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=positive(parse_seconds),
        help="give up after this much silence; a device at work is not silent (default: 30s)",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    commands = "\n".join(f"  {usage(command)}" for command in COMMANDS)
    parser.description = f"{parser.description}\n\ncommands:\n{commands}"
    parser.add_argument("command", metavar="COMMAND")
    parser.add_argument("words", metavar="ARGUMENT", nargs="*", default=[])
    add_targets(parser)
    add_timeout(parser)
    add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    checked_command(arguments.command, arguments.words)
    if not (arguments.devices or arguments.tags or arguments.all):
        raise InputError("No device is named. Add --device ID, --tag TAG or --all.")
    result = with_progress(send, **fleet_keywords(arguments))
    outputs = [outcome.output for outcome in result.outcomes.values() if outcome.output is not None]
    if outputs and not arguments.json and len(result.outcomes) == 1:
        print_json(outputs[0])
    code = report(result, arguments.json)
    if outputs and not arguments.json and len(result.outcomes) > 1:
        say(f"Their output: edgeq fleet history {result.change.id} --json")
    return code
