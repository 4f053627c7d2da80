"""edgeq compare"""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgeq.card import Card
from edgeq.cli.cards import print_cards
from edgeq.cli.foreground import add_sample_options, run_in_foreground
from edgeq.cli.formats import as_runnable, percent
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, print_table, warn
from edgeq.errors import InputError
from edgeq.formats.detect import format_of
from edgeq.quantizer.request import COMPARE_JOB, JOBS_OF, Request
from edgeq.units import format_bytes

EXAMPLE = "edgeq compare model.tflite int8.tflite int4.tflite --data samples.npz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="the model that the others are judged against")
    parser.add_argument("others", metavar="OTHER", nargs="+")
    add_sample_options(parser)
    add_shared(parser, "json")


def _job(paths: list[Path]) -> str:
    formats = [format_of(path) for path in paths]
    for path, format in zip(paths, formats, strict=True):
        if JOBS_OF.get(format) != JOBS_OF.get(formats[0]):
            raise InputError(
                f"{path}: is not a model of {paths[0].name}'s format. Compare variants of one model."
            )
    return f"{JOBS_OF[formats[0]]}:compare" if formats[0] in JOBS_OF else COMPARE_JOB


def _print_weights(cards: list[dict[str, Any]]) -> None:
    rows = []
    for card in cards:
        worst = max(
            card["tensors"], key=lambda row: (row["relative_error"] is None, row["relative_error"] or 0)
        )
        named = (
            None if worst["relative_error"] == 0 else f"{worst['name']}: {percent(worst['relative_error'])}"
        )
        size, error = format_bytes(card["bytes"]), percent(card["relative_error"])
        rows.append((card["name"], card["precision"], size, error, named))
    print_table(("variant", "precision", "size", "RMS error", "worst tensor"), rows)


def run(arguments: argparse.Namespace) -> None:
    paths = [Path(path) for path in (arguments.reference, *arguments.others)]
    job = _job(paths)
    with ExitStack() as converted:
        reference, *others = (str(converted.enter_context(as_runnable(path))[0]) for path in paths)
        request = Request(
            reference,
            arguments.data,
            image_mean=arguments.image_mean,
            image_std=arguments.image_std,
            threads=arguments.threads,
        )
        result = run_in_foreground(job, {"request": asdict(request), "others": others})
    for note in result["notes"]:
        warn(note)
    if arguments.json:
        print_json(result)
    elif "tensors" in result["cards"][0]:
        _print_weights(result["cards"])
    else:
        print_cards([Card.from_json(card) for card in result["cards"]])
