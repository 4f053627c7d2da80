"""The options of `quantize`, `compare` and `add`. An option's class says who takes it, and who keeps it.

Models, samples and metrics are no options: they may be in memory, and `api/arguments.py` gives them paths.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from edgeq.card import PRECISIONS
from edgeq.options.declaring import Options, choice, option, switch
from edgeq.units import (
    above_zero,
    between,
    one_of,
    parse_bytes,
    parse_fraction,
    parse_image_size,
    parse_integer,
    parse_number,
    parse_scale,
)

EFFORTS = ("fast", "normal", "best")
PORT_TYPES = ("float32", "int8", "uint8")
TASKS = ("auto", "classes", "boxes", "masks", "keypoints", "embedding", "signal", "text")
CALIBRATORS = ("auto", "minmax", "moving_average", "percentile", "entropy", "mse", "peaks")
MOST_THREADS = 4  # beyond a board's big cores, more threads only add heat


def default_threads() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1, MOST_THREADS)


def _parse_threads(text: str) -> float:
    return min(above_zero(parse_integer)(text), os.cpu_count() or 1)


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Options):
    """How samples are prepared and judged. Every command that reads samples takes them."""

    # These two stay off the wire: pictures travel as arrays, which they were applied to.
    image_mean: Sequence[float] | None = option(
        None, parse_number, "N", "subtracted from the 0..255 pixels of a folder's images", several=True
    )
    image_std: Sequence[float] | None = option(
        None, above_zero(parse_number), "N", "divides them; one value, or one for each channel", several=True
    )
    image_size: tuple[int, int] | None = option(
        None, parse_image_size, "WIDTHxHEIGHT", "of pictures, where the model leaves it free", protocol=3
    )
    resize: str = choice(
        "stretch",
        ("stretch", "letterbox", "crop"),
        "how the application fits a picture to the input (stretch)",
        protocol=1,
    )
    channels: str = choice("rgb", ("rgb", "bgr"), "the order of its colours (rgb)", protocol=1)
    sample_rate: int | None = option(
        None,
        between(100, 768_000, parse_integer),
        "HZ",
        "of the sound that the model takes (16000)",
        protocol=1,
    )
    task: str = choice(
        "auto",
        TASKS,
        "what quality is judged by; auto tells it from the model",
        protocol=2,
        later_words={"text": 4},
    )


@dataclass(frozen=True, kw_only=True)
class BuildOptions(SampleOptions):
    """`quantize` and `add` take these. A release stores them, and every later build follows them."""

    effort: str = choice(
        "normal", EFFORTS, "normal by default, or for add the profile's; best may take minutes"
    )
    min_quality: float = option(
        0.9, parse_fraction, "Q", "write nothing below this (0.9, or for add the profile's)"
    )
    target_quality: float = option(
        0.99, parse_fraction, "Q", "what a search aims to keep (0.99, or for add the profile's)"
    )


@dataclass(frozen=True, kw_only=True)
class AddOptions(BuildOptions):
    precision: Sequence[str] = option(
        (),
        one_of(*PRECISIONS),
        "PRECISION",
        "build this now, in place of the profile's list; may be repeated",
        short_flag="-p",
        repeated=True,
    )
    threads: int | None = option(None, _parse_threads, "N", "for this command's builds; it is not stored")
    now: bool = switch("build at full priority, even when hot or nearly empty")


@dataclass(frozen=True, kw_only=True)
class CompareOptions(SampleOptions):
    threads: int = option(1, _parse_threads, "N", "for the work; latency is always timed on one")


@dataclass(frozen=True, kw_only=True)
class JobOptions(BuildOptions, CompareOptions):
    """All that the quantizer's `Request` has."""

    max_bytes: int | None = option(None, parse_bytes, "SIZE", "such as 2MB", keyword="max_size")
    io: str | None = choice(None, PORT_TYPES, "the type of the inputs and outputs; the source's by default")
    calibrator: str | None = choice(
        None,
        CALIBRATORS,
        "how each range is chosen; the default is peaks, or minmax at --effort fast",
    )
    memory_bytes: int | None = option(
        None, parse_bytes, "SIZE", "work in pieces that fit in this", keyword="max_memory"
    )


@dataclass(frozen=True, kw_only=True)
class QuantizeOptions(JobOptions):
    precision: str | None = choice(
        None,
        ("auto", *PRECISIONS),
        "auto, the default, picks one for the model and the device",
        short_flag="-p",
    )
    strict: bool = switch("raise no layer: for int8-only accelerators")
    scale: float | None = option(
        None, parse_scale, "N", "run the convolutions at this share of the input's size, such as 0.85"
    )
