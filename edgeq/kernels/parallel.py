"""Share large products among threads that sleep while they wait.

BLAS's own threads spin instead. With one core busy elsewhere, that made a product fifty times slower.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

Result = TypeVar("Result")

ALIGNMENT = 64  # a cut here leaves BLAS the same tiles, so the sums do not depend on the threads
WIDEST_SPAN = 128  # each thread works on copies of its span


def spans(length: int, threads: int) -> list[slice]:
    step = min(max(-(-length // (threads * ALIGNMENT)), 1) * ALIGNMENT, WIDEST_SPAN)
    return [slice(start, start + step) for start in range(0, length, step)]


def in_threads(tasks: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """No thread outlives the call, so the process can still fork."""
    if min(threads, len(tasks)) < 2:
        return [task() for task in tasks]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return [future.result() for future in [pool.submit(task) for task in tasks]]
