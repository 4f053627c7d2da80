"""What the parts of a device's end share, and how they do blocking work."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.fleet.actions import Actions
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop, Spawn, Task
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import MAX_TEXT

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wiring:
    loop: Loop
    spawn: Spawn
    link: Link
    settings: FleetSettings
    folder: Path
    ledger: Ledger
    reporter: DeviceReporter
    actions: Actions


class Worker:
    """One blocking step at a time, off the loop's thread."""

    def __init__(self, wiring: Wiring, after_each: Task) -> None:
        self.is_busy = False
        self.after_each = after_each  # on the loop's thread
        self._wiring = wiring

    def start(self, step: Task) -> None:
        def run() -> None:
            try:
                step()
            finally:
                self._wiring.loop.call(self._finish)

        self.is_busy = True
        self._wiring.spawn(run)

    def _finish(self) -> None:
        self.is_busy = False
        self.after_each()


def explain(error: Exception) -> str:
    if not isinstance(error, EdgeqError):
        log.error("fleet: unexpected fault", exc_info=error)
    return (str(error) if isinstance(error, EdgeqError) else f"{type(error).__name__}: {error}")[:MAX_TEXT]
