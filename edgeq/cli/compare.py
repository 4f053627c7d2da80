"""edgeq compare"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from edgeq.card import Card
from edgeq.cli.cards import print_cards
from edgeq.cli.foreground import add_sample_options, run_in_foreground
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, warn
from edgeq.quantize.request import COMPARE_JOB, Request

EXAMPLE = "edgeq compare model.tflite int8.tflite int4.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="the model that the others are judged against")
    parser.add_argument("others", metavar="OTHER", nargs="+")
    add_sample_options(parser)
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    request = Request(
        arguments.reference,
        arguments.data,
        image_mean=arguments.image_mean,
        image_std=arguments.image_std,
        threads=arguments.threads,
    )
    result = run_in_foreground(COMPARE_JOB, {"request": asdict(request), "others": arguments.others})
    for note in result["notes"]:
        warn(note)
    if arguments.json:
        print_json(result)
    else:
        print_cards([Card.from_json(card) for card in result["cards"]])
