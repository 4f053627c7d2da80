"""What quantize, compare and inspect share: their options, and a job that a person waits for."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from edgeq.cli.options import argument
from edgeq.cli.output import progress
from edgeq.errors import InputError
from edgeq.runtime.child import Limits, run_job
from edgeq.units import parse_integer, parse_number

MOST_THREADS = 4  # beyond a board's big cores, more threads only add heat


def _above_zero(value: float) -> float:
    if value <= 0:
        raise InputError(f"{value:g} is not above zero. Give a positive number.")
    return value


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="SAMPLES", help="a .npz or .npy file, or a folder of images or arrays"
    )
    parser.add_argument(
        "--image-mean",
        metavar="N",
        nargs="+",
        type=argument(parse_number),
        help="subtracted from 0..255 pixels",
    )
    parser.add_argument(
        "--image-std",
        metavar="N",
        nargs="+",
        type=argument(lambda text: _above_zero(parse_number(text))),
        help="divides them; one value, or one for each channel",
    )
    parser.add_argument(
        "--threads",
        metavar="N",
        type=argument(lambda text: min(_above_zero(parse_integer(text)), os.cpu_count() or 1)),
        default=min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1, MOST_THREADS),
        help="for the work; latency is always timed on one",
    )


def cache_dir() -> str:
    return str(Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "edgeq"))


def run_in_foreground(target: str, arguments: dict[str, Any], memory_bytes: int | None = None) -> Any:
    limits = Limits(seconds=24 * 3600, memory_bytes=memory_bytes, low_priority=False)
    with progress() as show:
        return run_job(target, arguments, limits, show)
