"""Printing. Whatever came from a user or a file is shown as text, never as markup or escapes."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from edgeq.progress import Progress
from edgeq.terminal import printable

PIPE_WIDTH = 400
FIRST_LINE_S, MOST_BETWEEN_LINES_S = 10.0, 60.0

Result = TypeVar("Result")


def say(*lines: object) -> None:
    for line in lines:
        print(printable(line))


def warn(*lines: object) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], caption: str = "") -> None:
    """None is shown as a dash."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)
    with console.capture() as drawn:
        console.print(table)
    for line in drawn.get().splitlines():
        print(line.rstrip())
    if caption:
        say(caption)


def _time_left(progress: Progress) -> str:
    if (seconds := progress.seconds_left) is None:
        return ""
    return f"about {f'{seconds:.0f} s' if seconds < 100 else f'{seconds / 60:.0f} min'} left in this step"


def with_progress(function: Callable[..., Result], *positional: object, **keywords: object) -> Result:
    """Call a function of the API, and show how far it is."""
    with _progress() as show:
        return function(*positional, **keywords, progress=show)


@contextmanager
def _plain_lines() -> Iterator[Callable[[Progress], None]]:
    """For a log. A thread keeps the time, since one step may be silent for minutes."""
    latest, started, ended = Progress("working"), time.monotonic(), threading.Event()

    def receive(progress: Progress) -> None:
        nonlocal latest
        latest = progress
        if progress.paused:
            warn(progress.stage)

    def print_now_and_then() -> None:
        wait_s = FIRST_LINE_S
        while not ended.wait(wait_s):
            now, wait_s = latest, min(1.5 * wait_s, MOST_BETWEEN_LINES_S)
            parts = (now.stage, f"{now.done} of {now.total}" if now.total else "", _time_left(now))
            if not now.paused:
                warn(f"[{time.monotonic() - started:.0f} s] {', '.join(filter(None, parts))}")

    printer = threading.Thread(target=print_now_and_then, name="progress", daemon=True)
    printer.start()
    try:
        yield receive
    finally:
        ended.set()
        printer.join()


@contextmanager
def _progress() -> Iterator[Callable[[Progress], None]]:
    """A receiver for a job's progress, which draws a bar when stderr is a terminal."""
    if not sys.stderr.isatty():
        with _plain_lines() as receive:
            yield receive
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[left]}"),
    )
    with Bar(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None, left="")

        def show(progress: Progress) -> None:
            # A full bar would stop the clock, and another stage follows.
            stage, total = printable(progress.stage), progress.total + 1
            bar.update(
                task, description=stage, completed=progress.done, total=total, left=_time_left(progress)
            )

        yield show
