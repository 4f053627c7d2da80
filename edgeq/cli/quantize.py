"""edgeq quantize"""

from __future__ import annotations

import argparse

from edgeq.api.quantizing import QuantizeResult, quantize
from edgeq.api.tables import card_table, percent, tensor_table
from edgeq.card import Card
from edgeq.cli.options import add_options, add_shared, add_store_options, keywords
from edgeq.cli.output import print_json, print_table, say, warn, with_progress
from edgeq.options.groups import QuantizeOptions
from edgeq.units import format_bytes

EXAMPLE = "edgeq quantize model.tflite -o small.tflite -p int8 --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    add_shared(parser, "data", "eval", "metric")
    add_options(parser, QuantizeOptions)
    parser.add_argument("--recipe", metavar="FILE", help="follow this recipe")
    parser.add_argument("--save-recipe", metavar="FILE", help="save the recipe that was used")
    parser.add_argument("--report", metavar="FILE.html", help="write a page on what was done")
    add_store_options(parser)


def _print(result: QuantizeResult) -> None:
    card = result.card
    if isinstance(card, Card):
        print_table(*card_table([result.source_card, card]))
    else:
        print_table(*tensor_table(card))
        error = percent(card.relative_error)
        say(f"RMS error over all {len(card.tensors)} tensors: {error}. --json lists each.")
    say("")
    say(*filter(None, (result.reason, *result.notes)))
    mix = ", ".join(f"{share:.0%} {type}" for type, share in result.weights.items() if share >= 0.005)
    size = f"{format_bytes(card.bytes)}, {card.bytes / result.source_bytes:.0%} of the source"
    say(f"Wrote {result.path}: {size}{f'; weights {mix}' if mix else ''}.")


def run(arguments: argparse.Namespace) -> None:
    result = with_progress(quantize, **keywords(arguments))
    if arguments.json:
        warn(*result.notes)
        print_json(result.to_json())
    else:
        _print(result)
