"""edgeq pin"""

from __future__ import annotations

import argparse

from edgeq.api.models import pin
from edgeq.cli.options import device_keywords
from edgeq.cli.store_access import add_store_options, become_service_user, print_result

EXAMPLE = "edgeq pin meter int8"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("variant", metavar="VARIANT", help="as 'edgeq status' lists it, or 'source'")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    become_service_user(**(device := device_keywords(arguments)))
    print_result(pin(arguments.name, arguments.variant, **device), arguments.json)
