"""The daemon's end of its socket. No request changes the store; that goes through files and locks."""

from __future__ import annotations

import json
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgeq.agent.status import Document
from edgeq.errors import EdgeqError
from edgeq.store.control import PROTOCOL_VERSION, SOCKET, socket_address

MAX_REQUEST_BYTES = 4096
PATIENCE_S = 0.5


def _process_of(line: socket.socket) -> int:
    """It tells applications apart that give no name of their own."""
    if not hasattr(socket, "SO_PEERCRED"):
        return 0
    credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])


class ControlServer:
    def __init__(self, state_dir: Path, shared: bool, answer: Callable[[Document], Document]) -> None:
        self._path, self._answer, self._closed = state_dir / SOCKET, answer, False
        self._path.unlink(missing_ok=True)  # the caller holds the daemon's lock, so it is a dead one's
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(state_dir) as address:
                self._listener.bind(address)
            os.chmod(self._path, 0o660 if shared else 0o600)  # before listen, so nobody slips in
        except OSError:
            self._listener.close()
            raise
        self._listener.listen()
        threading.Thread(target=self._serve, name="control", daemon=True).start()

    def _serve(self) -> None:
        while not self._closed:
            try:
                line, _ = self._listener.accept()
            except OSError:
                time.sleep(PATIENCE_S)
                continue
            with suppress(OSError), line, line.makefile("rb") as requests:
                line.settimeout(PATIENCE_S)
                reply = self._reply(requests.readline(MAX_REQUEST_BYTES), _process_of(line))
                line.sendall(json.dumps(reply).encode() + b"\n")

    def _reply(self, text: bytes, caller: int) -> Document:
        try:
            request = json.loads(text)
            if request["version"] != PROTOCOL_VERSION:
                return {"error": f"This daemon speaks version {PROTOCOL_VERSION}."}
            return self._answer({"application": caller} | request)
        except (EdgeqError, ValueError, LookupError, TypeError, RecursionError) as error:
            return {"error": f"The request is not understood: {error!r}"}

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._path.unlink()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
