"""The flags of the commands that read samples."""

from __future__ import annotations

import argparse
from typing import Any

from edgeq.api.options import PARSERS, WORDS
from edgeq.cli.options import argument


def add_checked(parser: argparse.ArgumentParser, *flags: str, help: str, **settings: Any) -> None:
    """A flag that is parsed as the API's keyword of the same name is."""
    name = flags[-1].removeprefix("--").replace("-", "_")
    settings.setdefault("metavar", "|".join(WORDS.get(name, ["N"])))
    parser.add_argument(*flags, type=argument(PARSERS[name]), help=help, **settings)


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="SAMPLES", help="arrays, CSV, a video, a dataset, or a folder of images or sounds"
    )
    add_checked(
        parser, "--image-mean", nargs="+", help="subtracted from the 0..255 pixels of a folder's images"
    )
    add_checked(parser, "--image-std", nargs="+", help="divides them; one value, or one for each channel")
    add_checked(parser, "--resize", help="how the application fits a picture to the input (stretch)")
    add_checked(parser, "--channels", help="the order of its colours (rgb)")
    add_checked(parser, "--sample-rate", metavar="HZ", help="of the sound that the model takes (16000)")
    add_checked(parser, "--task", help="what quality is judged by; auto tells it from the model")


def add_local_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--eval", metavar="SAMPLES", help="judge on all of these, not on part of --data")
    parser.add_argument("--metric", metavar="FILE.py:FUNCTION", help="your own, in place of the task's")


def add_threads(parser: argparse.ArgumentParser) -> None:
    add_checked(parser, "--threads", help="for the work; latency is always timed on one")
