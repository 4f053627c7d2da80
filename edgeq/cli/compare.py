"""edgeq compare"""

from __future__ import annotations

import argparse

from edgeq.api.examining import compare
from edgeq.api.tables import card_table
from edgeq.cli.options import add_options, add_shared, all_keywords
from edgeq.cli.output import print_json, print_table, progress, warn
from edgeq.options.groups import CompareOptions

EXAMPLE = "edgeq compare model.tflite int8.tflite int4.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="the model that the others are judged against")
    parser.add_argument("others", metavar="OTHER", nargs="+")
    add_shared(parser, "data", "eval", "metric")
    add_options(parser, CompareOptions)
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    given = all_keywords(arguments)
    with progress() as show:
        result = compare(given.pop("reference"), *given.pop("others"), **given, progress=show)
    for note in result.notes:
        warn(note)
    if arguments.json:
        print_json(result.to_json())
    else:
        print_table(*card_table(result.cards))
