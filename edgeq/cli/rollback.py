"""edgeq rollback"""

from __future__ import annotations

import argparse

from edgeq.api.models import rollback
from edgeq.cli.options import device_keywords
from edgeq.cli.store_access import add_store_options, become_service_user, print_result

EXAMPLE = "edgeq rollback meter"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    become_service_user(**(device := device_keywords(arguments)))
    print_result(rollback(arguments.name, **device), arguments.json)
