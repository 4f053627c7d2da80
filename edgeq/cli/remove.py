"""edgeq remove"""

from __future__ import annotations

import argparse

from edgeq.api.models import remove
from edgeq.cli.options import device_keywords
from edgeq.cli.output import print_json, say, warn
from edgeq.cli.store_access import add_store_options, become_service_user

EXAMPLE = "edgeq remove meter"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    become_service_user(**(device := device_keywords(arguments)))
    for note in remove(arguments.name, **device):
        warn(note)
    if arguments.json:
        print_json({"removed": arguments.name})
    else:
        say(f"Removed '{arguments.name}', with its variants and samples.")
