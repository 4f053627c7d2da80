"""edgeq pin"""

from __future__ import annotations

import argparse

from edgeq.cli.status import print_status
from edgeq.cli.store_access import add_store_options, open_agent
from edgeq.errors import EdgeqError

EXAMPLE = "edgeq pin meter int8"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("variant", metavar="VARIANT", help="as 'edgeq status' lists it")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    agent = open_agent(arguments)
    agent.switcher.pin(arguments.name, arguments.variant)
    status = agent.settle()
    if problem := status["problems"].get(arguments.name):
        raise EdgeqError(problem)
    print_status(status, arguments.json, arguments.name)
