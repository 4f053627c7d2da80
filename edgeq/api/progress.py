"""The `progress` keyword."""

from __future__ import annotations

import sys
from collections.abc import Callable

from edgeq.errors import InputError
from edgeq.progress import Progress

ProgressArgument = Callable[[Progress], object] | bool | None


def receiver_for(progress: ProgressArgument) -> Callable[[Progress], None]:
    """True prints each stage on stderr as it begins."""
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise InputError(f"progress: is {type(progress).__name__}. Pass True, or a function.")
    last_stage = None

    def receive(update: Progress) -> None:
        nonlocal last_stage
        if callable(progress):
            progress(update)
        elif progress and update.stage != last_stage:
            print(f"edgeq: {update.stage}", file=sys.stderr)
        last_stage = update.stage

    return receive
