"""edgeq compare"""

from __future__ import annotations

import argparse

from edgeq.api.examining import compare
from edgeq.api.tables import card_table
from edgeq.cli.options import add_options, add_shared, keywords
from edgeq.cli.output import print_json, print_table, warn, with_progress
from edgeq.options.groups import CompareOptions

EXAMPLE = "edgeq compare model.tflite int8.tflite int4.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="the model that the others are judged against")
    parser.add_argument("others", metavar="OTHER", nargs="+")
    add_shared(parser, "data", "eval", "metric")
    add_options(parser, CompareOptions)
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    given = keywords(arguments, "reference", "others")
    result = with_progress(compare, arguments.reference, arguments.others, **given)
    warn(*result.notes)
    if arguments.json:
        print_json(result.to_json())
    else:
        print_table(*card_table(result.cards))
