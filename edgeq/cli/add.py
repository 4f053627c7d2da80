"""edgeq add"""

from __future__ import annotations

import argparse

from edgeq.api.models import add
from edgeq.cli.options import all_keywords, device_keywords
from edgeq.cli.output import progress
from edgeq.cli.sample_options import add_checked, add_local_options, add_sample_options
from edgeq.cli.store_access import add_store_options, become_service_user, print_result

EXAMPLE = "edgeq add meter meter.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("model", metavar="MODEL")
    add_sample_options(parser)
    add_local_options(parser)
    parser.add_argument(
        "-p",
        "--precision",
        action="append",
        help="build this now, in place of the profile's list; may be repeated",
    )
    parser.add_argument(
        "--also", metavar="MODEL", action="append", help="a smaller model with the same ports, as more rungs"
    )
    add_checked(parser, "--effort", help="the profile's by default")
    for flag in ("--min-quality", "--target-quality"):
        add_checked(parser, flag, metavar="Q", help="the profile's by default")
    parser.add_argument(
        "--now", action="store_true", help="build at full priority, even when hot or nearly empty"
    )
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> int:
    become_service_user(**device_keywords(arguments))
    with progress() as show:
        status = add(**all_keywords(arguments), progress=show)
    print_result(status, arguments.json)
    return int(any(note.kind == "build_failed" for note in status.notes))
