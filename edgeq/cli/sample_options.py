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
        "--data", metavar="SAMPLES", help="a .npz or .npy file, or a folder of images or arrays"
    )
    add_checked(
        parser, "--image-mean", nargs="+", help="subtracted from the 0..255 pixels of a folder's images"
    )
    add_checked(parser, "--image-std", nargs="+", help="divides them; one value, or one for each channel")


def add_threads(parser: argparse.ArgumentParser) -> None:
    add_checked(parser, "--threads", help="for the work; latency is always timed on one")
