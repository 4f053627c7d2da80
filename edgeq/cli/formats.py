"""What the commands need for models that are not TFLite."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgeq.cli.foreground import run_in_foreground
from edgeq.cli.output import print_table, say
from edgeq.files import TEMPORARY_PREFIX, sync_directory
from edgeq.formats.detect import KERAS, SAVED_MODEL, format_of
from edgeq.quantizer.request import CONVERT_JOB
from edgeq.units import format_bytes, format_shape

SHOWN_TENSORS = 12


@contextmanager
def as_runnable(model: Path) -> Iterator[tuple[Path, str]]:
    """The file that a job reads, and the model's own format. TensorFlow's become float TFLite."""
    format = format_of(model)
    if format not in (SAVED_MODEL, KERAS):
        yield model, format
        return
    with tempfile.TemporaryDirectory(prefix="edgeq-") as folder:
        converted = Path(folder, model.resolve().name)
        run_in_foreground(CONVERT_JOB, {"model": str(model), "output": str(converted)})
        yield converted, format


@contextmanager
def drafting(output: Path) -> Iterator[dict[str, str]]:
    """A job's `draft` and `output`. The draft takes the output's place only if the block ends well."""
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=output.parent) as folder:
        draft = Path(folder, "draft")
        yield {"draft": str(draft), "output": str(output)}
        os.replace(draft, output)
        sync_directory(output.parent)


def percent(share: float | None) -> str:
    return "not finite" if share is None else f"{share:.2%}"


def print_errors(card: dict[str, Any]) -> None:
    """The tensors that moved furthest from their source."""
    rows = sorted(card["tensors"], key=lambda row: -row["relative_error"])
    print_table(
        ("tensor", "shape", "type", "scheme", "size", "RMS error", "largest error"),
        [
            (
                *(row["name"], format_shape(row["shape"]), row["type"], row["scheme"]),
                *(format_bytes(row["bytes"]), percent(row["relative_error"]), row["max_error"]),
            )
            for row in rows[:SHOWN_TENSORS]
        ],
    )
    say(f"RMS error over all {len(rows)} tensors: {percent(card['relative_error'])}. --json lists each.")
