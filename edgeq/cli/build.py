"""edgeq build"""

from __future__ import annotations

import argparse

from edgeq.api.models import build
from edgeq.cli.options import add_store_options, keywords
from edgeq.cli.output import with_progress
from edgeq.cli.status import print_result
from edgeq.cli.store_access import become_service_user

EXAMPLE = "edgeq build"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="only this model")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> int:
    become_service_user(arguments)
    status = with_progress(build, **keywords(arguments))
    print_result(status, arguments.json)
    return int(any(note.kind == "build_failed" for note in status.notes))
