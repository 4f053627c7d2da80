"""Vendor tools such as vcgencmd. They are slow and may hang, so they run beside the loop."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

TIME_LIMIT_S = 5.0
FIRST_WAIT_S = 2.0
REST_AFTER_FAILURE_S = 300.0

_outputs: dict[tuple[str, ...], str | None] = {}
_due_at: dict[tuple[str, ...], float] = {}


def latest_output(words: tuple[str, ...], every_s: float) -> str | None:
    """Only the first call waits; later ones return the last output while a new one is fetched."""
    now = time.monotonic()
    if now >= _due_at.get(words, 0):
        first = words not in _due_at
        _due_at[words] = now + REST_AFTER_FAILURE_S
        if any(os.access(os.path.join(folder, words[0]), os.X_OK) for folder in os.get_exec_path()):
            fetch = threading.Thread(target=_fetch, args=(words, every_s), daemon=True)
            fetch.start()
            fetch.join(FIRST_WAIT_S if first else 0)
    return _outputs.get(words)


def _fetch(words: tuple[str, ...], every_s: float) -> None:
    import signal
    import subprocess

    output = None
    quiet = subprocess.DEVNULL
    with (
        suppress(OSError),
        subprocess.Popen(
            words, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, start_new_session=True
        ) as tool,
    ):
        try:
            printed = tool.communicate(timeout=TIME_LIMIT_S)[0].decode(errors="replace").strip()
            output = printed if printed and tool.returncode == 0 else None
        except subprocess.TimeoutExpired:
            os.killpg(tool.pid, signal.SIGKILL)  # Termux's tools are scripts with a child that hangs
    _outputs[words] = output
    if output is not None:
        _due_at[words] = time.monotonic() + every_s
