from __future__ import annotations

import argparse

from edgeq.cli.fleet.options import add_connection, add_targets, check_targets, operating
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.options import positive
from edgeq.cli.output import print_json, say
from edgeq.documents import one_of
from edgeq.errors import InputError
from edgeq.fleet.operator.commanding import plan_command, run_command
from edgeq.fleet.operator.devices import select
from edgeq.fleet.orders import COMMANDS, names_in, takes, usage
from edgeq.store.location import parse_local_name
from edgeq.units import parse_seconds

EXAMPLE = "edgeq fleet send pin meter int8 --tag north"
DEFAULT_TIMEOUT_S = 20.0


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=positive(parse_seconds),
        default=DEFAULT_TIMEOUT_S,
        help="give up after this much silence; a device at work is not silent (default: 20s)",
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
    command = one_of(*COMMANDS)(arguments.command)
    for kind, word in zip(COMMANDS[command], arguments.words, strict=False):
        for name in names_in(kind, word):
            parse_local_name(name, "be a name")
    if not takes(command, arguments.words):
        raise InputError(f"The arguments do not fit. Write: edgeq fleet send {usage(command)} --device ID")
    if not (arguments.device or arguments.tag or arguments.all):
        raise InputError("No device is named. Add --device ID, --tag TAG or --all.")
    check_targets(arguments)
    with operating(arguments) as operator:
        words = [command, *arguments.words]
        targets = select(operator.session.devices, arguments.device, arguments.tag)
        change = plan_command(operator, targets, words, arguments.timeout)
        outcomes = run_command(operator, change)
    outputs = [outcome["output"] for outcome in outcomes.values() if "output" in outcome]
    if outputs and not arguments.json and len(outcomes) == 1:
        print_json(outputs[0])
    code = report(change, outcomes, arguments.json)
    if outputs and not arguments.json and len(outcomes) > 1:
        say(f"Their output: edgeq fleet history {change.id} --json")
    return code
