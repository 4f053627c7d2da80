"""The caller's end of the daemon's socket: one line of JSON out, one back."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SOCKET = "control.sock"
PROTOCOL_VERSION = 1
MAX_ADDRESS_BYTES = 100
REPORT_EVERY_S = 2.0  # unless the daemon asks for reports sooner
ADVICE_LASTS_S = 60.0  # with no word from the daemon; enough for it to restart


@contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """A socket's path is limited to about 100 bytes, so a long one is reached through its folder."""
    if len(os.fsencode(state_dir / SOCKET)) <= MAX_ADDRESS_BYTES:
        yield str(state_dir / SOCKET)
        return
    descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def ask_daemon(state_dir: Path, request: str, timeout_s: float = 10, **details: Any) -> dict[str, Any] | None:
    """None when no daemon answers."""
    if not os.path.exists(state_dir / SOCKET):
        return None
    import socket

    try:
        with socket.socket(socket.AF_UNIX) as line, socket_address(state_dir) as address:
            line.settimeout(timeout_s)
            line.connect(address)
            line.sendall(
                json.dumps({"version": PROTOCOL_VERSION, "request": request} | details).encode() + b"\n"
            )
            with line.makefile("rb") as replies:
                answer = json.loads(replies.readline())
    except (OSError, ValueError):
        return None
    return answer if isinstance(answer, dict) and "error" not in answer else None
