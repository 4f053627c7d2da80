"""edgeq fleet: each subcommand is a module with EXAMPLE, configure(parser) and run(arguments)."""

from __future__ import annotations

import argparse
from types import ModuleType

from edgeq.cli.options import listed, load_command
from edgeq.errors import InputError, suggest

EXAMPLE = "edgeq fleet list --broker mqtt://localhost:1883"
SUBCOMMANDS = {
    "init": "make the signing key, and configurations for the broker and devices",
    "list": "every device, online or not",
    "show": "one device's ladders, readings and releases",
    "watch": "a live view of heat, battery, rung and latency",
    "send": "run a command on devices",
    "deploy": "roll a model out in waves, behind quality and latency gates",
    "resume": "finish an interrupted send or deploy, and restock the broker",
    "approve": "let a paused rollout go on to its next wave",
    "halt": "take back a rollout that is running, interrupted or paused",
    "history": "who changed what, and each device's outcome",
    "prometheus": "print or serve the fleet as Prometheus metrics",
    "rotate-key": "replace the signing key",
    "forget": "drop a retired or lost device, and revoke its login",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{parser.description}\n\nsubcommands:\n{listed(SUBCOMMANDS)}"
    parser.usage = "edgeq fleet SUBCOMMAND [options]"
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def parse(words: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    if not words:
        raise InputError(f"Name a subcommand: {', '.join(SUBCOMMANDS)}. See 'edgeq fleet --help'.")
    name, *rest = words
    if name not in SUBCOMMANDS:
        raise InputError(f"'{name}' is not a fleet command. {suggest(name, list(SUBCOMMANDS))}")
    module = "listing" if name == "list" else name.replace("-", "_")  # 'list' would hide the builtin
    command, parser = load_command(f"fleet.{module}", f"fleet {name}", SUBCOMMANDS[name])
    return command, parser.parse_intermixed_args(rest)


def run(arguments: argparse.Namespace) -> int:
    command, own_arguments = parse(arguments.words)
    return int(command.run(own_arguments) or 0)
