"""systemd's notify protocol: one datagram to the socket that it names."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from edgeq.device.sysroot import to_number


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = to_number(os.environ.pop("WATCHDOG_USEC", None))
        self.watchdog_every_s = microseconds / 3e6 if microseconds and microseconds > 0 else None

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
