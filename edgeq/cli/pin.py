"""edgeq pin"""

from __future__ import annotations

import argparse

from edgeq.api.models import pin
from edgeq.cli.options import add_store_options, keywords
from edgeq.cli.status import print_result
from edgeq.cli.store_access import become_service_user

EXAMPLE = "edgeq pin meter int8"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("variant", metavar="VARIANT", help="as 'edgeq status' lists it, or 'source'")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    become_service_user(arguments)
    print_result(pin(**keywords(arguments)), arguments.json)
