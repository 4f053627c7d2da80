"""Scratch folders that are removed even when the process is told to end."""

from __future__ import annotations

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeq.files import SCRATCH_FOLDER

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)

_in_use: set[Path] = set()  # by any thread


@contextmanager
def scratch_folder(prefix: str = "edgeq-", inside: Path | None = None) -> Iterator[Path]:
    import tempfile  # slow to import, and most commands need none

    # Named before it is made, so that no signal finds it unlisted.
    folder = Path(inside or SCRATCH_FOLDER or tempfile.gettempdir(), prefix + os.urandom(6).hex()).absolute()
    with tidy_ending():
        _in_use.add(folder)
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            _in_use.discard(folder)


@contextmanager
def tidy_ending() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the block, so that it tidies up, and then end the process.

    A signal that the program handles or ignores is left to it. So are all, off the main thread, where Python
    sets no handler.
    """
    owner, received = os.getpid(), []

    def unwind(number: int, frame: object) -> None:
        if os.getpid() != owner:  # a fork, such as a data loader's worker: the folders are its parent's
            _end_by(number)
        received.append(number)
        if len(received) > 1:
            _remove_all()
            _end_by(number)
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in ENDING_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        if received:
            _remove_all()
            _end_by(received[0])
        for number in taken:
            if signal.getsignal(number) is unwind:  # or the program has set its own since
                signal.signal(number, signal.SIG_DFL)


def _remove_all() -> None:
    """Other threads' folders, and one whose removal the signal cut short."""
    for folder in list(_in_use):
        shutil.rmtree(folder, ignore_errors=True)


def _end_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
