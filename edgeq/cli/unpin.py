"""edgeq unpin"""

from __future__ import annotations

import argparse

from edgeq.cli.status import print_status
from edgeq.cli.store_access import add_store_options, open_agent

EXAMPLE = "edgeq unpin meter"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    agent = open_agent(arguments)
    agent.switcher.pin(arguments.name, None)
    print_status(agent.settle(), arguments.json, arguments.name)
