"""edgeq add"""

from __future__ import annotations

import argparse

from edgeq.api.models import add
from edgeq.cli.options import add_options, add_shared, all_keywords, device_keywords
from edgeq.cli.output import progress
from edgeq.cli.store_access import add_store_options, become_service_user, print_result
from edgeq.options.groups import AddOptions

EXAMPLE = "edgeq add meter meter.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("model", metavar="MODEL")
    add_shared(parser, "data", "eval", "metric", "also")
    add_options(parser, AddOptions)
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> int:
    become_service_user(**device_keywords(arguments))
    with progress() as show:
        status = add(**all_keywords(arguments), progress=show)
    print_result(status, arguments.json)
    return int(any(note.kind == "build_failed" for note in status.notes))
