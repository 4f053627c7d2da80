"""The daemon's place in a fleet: a device's endpoint, run on a thread of its own."""

from __future__ import annotations

import logging
import threading
from pathlib import Path

from edgeq.fleet.actions import Actions
from edgeq.fleet.credentials import load_credentials
from edgeq.fleet.device.endpoint import Endpoint
from edgeq.fleet.device.ledger import FOLDER
from edgeq.fleet.loop import Loop, Task
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import Document

log = logging.getLogger(__name__)


def _spawn(task: Task) -> None:
    threading.Thread(target=task, name="fleet-work", daemon=True).start()


class FleetNode:
    """No method waits for the network, except `close`. The caller must not change a document later."""

    def __init__(self, settings: FleetSettings, state_dir: Path, actions: Actions | None) -> None:
        credentials = load_credentials(settings)
        self._loop = Loop()
        self._endpoint = Endpoint(self._loop, settings, credentials, state_dir / FOLDER, actions, _spawn)
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="fleet", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why reports do not reach the broker, with the fix."""
        return self._endpoint.link.problem

    def state(self, document: Document) -> None:
        self._loop.call(lambda: self._endpoint.on_state(document))

    def metrics(self, document: Document) -> None:
        self._loop.call(lambda: self._endpoint.reporter.metrics(document))

    def event(self, document: Document) -> None:
        self._endpoint.reporter.event(document)

    def close(self, flush_s: float = 2.0) -> None:
        """Send what is waiting and say goodbye, for at most `flush_s`. Unsent events stay on disk."""
        self._flush_s = flush_s
        self._endpoint.stop_work()
        self._loop.call(lambda: setattr(self, "_stopped", True))  # after every report handed over so far
        self._thread.join(flush_s + 0.2)  # the thread may be stuck in a connect to a silent address

    def _run(self) -> None:
        self._loop.call(self._endpoint.link.open)
        while not self._stopped:
            try:
                self._loop.run_until(lambda: self._stopped)
            except Exception:  # the link is the only way to reach this device, so it outlives any fault
                log.exception("fleet: unexpected fault")
        self._endpoint.close(self._flush_s)
        self._loop.close()


def connect(settings: FleetSettings, state_dir: Path, actions: Actions | None) -> FleetNode:
    """Returns at once and keeps trying. With no `actions` the node reports and takes no orders."""
    return FleetNode(settings, state_dir, actions)
