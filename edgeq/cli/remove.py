"""edgeq remove"""

from __future__ import annotations

import argparse

from edgeq.cli.output import print_json, say
from edgeq.cli.store_access import add_store_options, open_agent
from edgeq.store.control import ask_daemon

EXAMPLE = "edgeq remove meter"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    store = open_agent(arguments).store
    store.remove(arguments.name)
    ask_daemon(store.root, "refresh")
    if arguments.json:
        print_json({"removed": arguments.name})
    else:
        say(f"Removed '{arguments.name}', with its variants and samples.")
