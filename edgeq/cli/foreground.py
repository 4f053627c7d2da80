"""What quantize, compare and inspect share: their options, and a job that a person waits for."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from edgeq.cli.options import add_image_options, argument
from edgeq.cli.output import progress
from edgeq.runtime.child import Limits, run_job
from edgeq.units import above_zero, parse_integer

MOST_THREADS = 4  # beyond a board's big cores, more threads only add heat


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="SAMPLES", help="a .npz or .npy file, or a folder of images or arrays"
    )
    add_image_options(parser)
    parser.add_argument(
        "--threads",
        metavar="N",
        type=argument(lambda text: min(above_zero(parse_integer)(text), os.cpu_count() or 1)),
        default=min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1, MOST_THREADS),
        help="for the work; latency is always timed on one",
    )


def cache_dir() -> str:
    return str(Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "edgeq"))


def run_in_foreground(target: str, arguments: dict[str, Any], memory_bytes: int | None = None) -> Any:
    limits = Limits(seconds=24 * 3600, memory_bytes=memory_bytes, low_priority=False)
    with progress() as show:
        return run_job(target, arguments, limits, show)
