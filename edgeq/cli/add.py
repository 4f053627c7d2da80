"""edgeq add"""

from __future__ import annotations

import argparse

from edgeq.api.models import add
from edgeq.cli.options import add_options, add_shared, add_store_options, keywords
from edgeq.cli.output import with_progress
from edgeq.cli.status import print_result
from edgeq.cli.store_access import become_service_user
from edgeq.options.groups import AddOptions

EXAMPLE = "edgeq add meter meter.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("model", metavar="MODEL")
    add_shared(parser, "data", "eval", "metric", "also")
    add_options(parser, AddOptions)
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> int:
    become_service_user(arguments)
    status = with_progress(add, **keywords(arguments))
    print_result(status, arguments.json)
    return int(any(note.kind == "build_failed" for note in status.notes))
