"""Bytes that an idle device moves in a day, counted by the kernel on a TLS connection to Mosquitto.

The day is accelerated: every reading goes through the real filter on a simulated clock, and what passes is
really sent, as are the keep-alive pings. Linux only.
"""

from __future__ import annotations

import math
import random
import socket
import struct
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from fleet_devices import metrics, state

from edgeq.fleet.credentials import load_credentials
from edgeq.fleet.device import reporter
from edgeq.fleet.device.endpoint import Endpoint
from edgeq.fleet.loop import Loop
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import Document

DAY_S = 86_400
HEADER_BYTES = 52  # IPv4 and TCP with timestamps


def _bytes_moved(connection: socket.socket) -> int:
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
    sent, received, segments_out, segments_in = struct.unpack_from("QQII", info, 120)
    return int(sent + received + HEADER_BYTES * (segments_out + segments_in))


def bytes_per_day(settings: FleetSettings, folder: Path, snapshot: Document, noise_celsius: float) -> int:
    """With a daily swing of 20 °C, and this much noise on each reading."""
    loop, chance = Loop(), random.Random(0)
    device = Endpoint(loop, settings, load_credentials(settings), folder, mock.Mock(), lambda task: task())
    device.reporter.state(state("0" * 64))
    device.link.open()
    if not loop.run_until(lambda: device.link.connected, 30):
        raise SystemExit(device.link.problem)
    client, exchanges, now_s = device.link._client, 0, 0
    with mock.patch.object(reporter, "time", SimpleNamespace(monotonic=lambda: now_s, time=time.time)):
        while now_s < DAY_S:
            celsius = 50 + 10 * math.sin(2 * math.pi * now_s / DAY_S) + chance.gauss(0, noise_celsius)
            thermal = snapshot["thermal"] | {"celsius": round(celsius, 1)}
            device.reporter.metrics(metrics(snapshot | {"thermal": thermal}))
            exchanges += device.reporter.has_backlog
            if now_s % settings.keepalive_s == 0:
                exchanges += 1
                client._send_pingreq()
                client.loop_write()
            loop.run_until(lambda: not device.reporter.has_backlog and not client._ping_t)
            now_s += round(settings.metrics_interval_s)
    # Sent back to back, one exchange carries the last one's TCP acknowledgement. Minutes apart it would not.
    total = _bytes_moved(client.socket()) + exchanges * HEADER_BYTES
    device.close(5)
    return total
