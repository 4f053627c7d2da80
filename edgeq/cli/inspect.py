"""edgeq inspect"""

from __future__ import annotations

import argparse

from edgeq.api.examining import inspect
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, print_table, say, with_progress

EXAMPLE = "edgeq inspect model.tflite --layers"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--layers", action="store_true", help="list each layer by the name that recipes use")
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    model = with_progress(inspect, arguments.model)
    if arguments.json:
        print_json(model.to_json())
        return
    print_table(*model.summary_table())
    if arguments.layers:
        say("")
        print_table(*model.layer_table())
