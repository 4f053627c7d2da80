"""Check the API's keywords. Each takes a Python value, or text as the flag of the same name does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from edgeq.card import PRECISIONS
from edgeq.documents import one_of
from edgeq.errors import InputError
from edgeq.quantizer.layer import CHOICES
from edgeq.quantizer.request import CHANNEL_ORDERS, EFFORTS, PORT_TYPES, RESIZES, TASKS
from edgeq.units import above_zero, between, parse_bytes, parse_fraction, parse_integer, parse_number

MOST_THREADS = 4  # beyond a board's big cores, more threads only add heat

WORDS = {
    "precision": ("auto", *PRECISIONS),
    "effort": EFFORTS,
    "io": PORT_TYPES,
    "task": TASKS,
    "resize": RESIZES,
    "channels": CHANNEL_ORDERS,
    "calibrator": tuple(word for word in CHOICES["calibrator"] if word != "downstream"),
}
PARSERS: dict[str, Callable[[str], Any]] = {name: one_of(*words) for name, words in WORDS.items()} | {
    "min_quality": parse_fraction,
    "target_quality": parse_fraction,
    "max_size": parse_bytes,
    "max_memory": parse_bytes,
    "threads": lambda text: min(above_zero(parse_integer)(text), os.cpu_count() or 1),
    "sample_rate": between(100, 768_000, parse_integer),
    "image_mean": parse_number,
    "image_std": above_zero(parse_number),
}
LISTS = ("image_mean", "image_std")


def checked(**keywords: object) -> dict[str, Any]:
    """Those that are not None, parsed."""
    values = {}
    for name, value in keywords.items():
        try:
            if value is not None and name in LISTS:
                items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
                values[name] = [PARSERS[name](str(item)) for item in items]
            elif value is not None:
                values[name] = PARSERS[name](str(value))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return values


def default_threads() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1, MOST_THREADS)
