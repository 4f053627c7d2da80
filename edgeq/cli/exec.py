"""edgeq exec"""

from __future__ import annotations

import argparse

from edgeq.api.executing import execute
from edgeq.cli.options import add_shared, device_keywords

EXAMPLE = "edgeq exec -- python doorbell.py"


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "reuse", "config", "profile", "state-dir", "sysroot")
    parser.add_argument(
        "command", metavar="-- COMMAND...", nargs=argparse.REMAINDER, help="as you run it today"
    )


def run(arguments: argparse.Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    execute(command, reuse=arguments.reuse, **device_keywords(arguments))
