"""edgeq quantize"""

from __future__ import annotations

import argparse

from edgeq.api.quantizing import QuantizeResult, quantize
from edgeq.api.tables import card_table, percent, tensor_table
from edgeq.card import Card
from edgeq.cli.options import add_shared, all_keywords
from edgeq.cli.output import print_json, print_table, progress, say, warn
from edgeq.cli.sample_options import add_checked, add_local_options, add_sample_options, add_threads
from edgeq.units import format_bytes

EXAMPLE = "edgeq quantize model.tflite -o small.tflite -p int8 --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    add_checked(parser, "-p", "--precision", help="auto, the default, asks the profile")
    add_sample_options(parser)
    add_local_options(parser)
    add_threads(parser)
    add_checked(parser, "--effort", help="normal by default; best may take minutes")
    add_checked(parser, "--min-quality", metavar="Q", help="write nothing below this (0.9)")
    add_checked(parser, "--target-quality", metavar="Q", help="what a search aims to keep (0.99)")
    add_checked(parser, "--max-size", metavar="SIZE", help="such as 2MB")
    add_checked(parser, "--io", help="the type of the inputs and outputs; the source's by default")
    parser.add_argument("--strict", action="store_true", help="raise no layer: for int8-only accelerators")
    add_checked(
        parser, "--scale", help="run the convolutions at this share of the input's size, such as 0.85"
    )
    add_checked(
        parser,
        "--calibrator",
        help="how each range is chosen; for TFLite the default is peaks, or minmax at --effort fast",
    )
    parser.add_argument("--recipe", metavar="FILE", help="follow this recipe")
    parser.add_argument("--save-recipe", metavar="FILE", help="save the recipe that was used")
    parser.add_argument("--report", metavar="FILE.html", help="write a page on what was done")
    add_checked(parser, "--max-memory", metavar="SIZE", help="work in pieces that fit in this")
    add_shared(parser, "json", "config", "profile", "state-dir", "sysroot")


def _print(result: QuantizeResult) -> None:
    card = result.card
    if isinstance(card, Card):
        print_table(*card_table([result.source_card, card]))
    else:
        print_table(*tensor_table(card))
        error = percent(card.relative_error)
        say(f"RMS error over all {len(card.tensors)} tensors: {error}. --json lists each.")
    say()
    for note in filter(None, (result.reason, *result.notes)):
        say(note)
    mix = ", ".join(f"{share:.0%} {type}" for type, share in result.weights.items() if share >= 0.005)
    size = f"{format_bytes(card.bytes)}, {card.bytes / result.source_bytes:.0%} of the source"
    say(f"Wrote {result.path}: {size}{f'; weights {mix}' if mix else ''}.")


def run(arguments: argparse.Namespace) -> None:
    with progress() as show:
        result = quantize(**all_keywords(arguments), progress=show)
    if arguments.json:
        for note in result.notes:
            warn(note)
        print_json(result.to_json())
    else:
        _print(result)
