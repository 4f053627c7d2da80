"""The daemon's hold on its store: the lock that keeps a second daemon out, and the socket."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack

from edgeq.agent.agent import Agent
from edgeq.agent.events import event
from edgeq.agent.interfaces.control import ControlServer
from edgeq.agent.status import Document
from edgeq.errors import EdgeqError
from edgeq.store.control import SOCKET
from edgeq.store.locks import Busy, holding


class Seat:
    def __init__(self, agent: Agent, answer: Callable[[Document], Document]) -> None:
        self.renewals = 0
        self._agent, self._answer = agent, answer
        self._lock = ExitStack()
        self._locked: os.stat_result | None = None
        self._server: ControlServer | None = None

    def lock(self, wait_s: float = 1) -> None:
        store = self._agent.store
        self._lock.close()
        store.create()
        try:
            self._lock.enter_context(holding(store.models, wait_s))
        except Busy:
            raise EdgeqError(
                f"A daemon already runs on {store.root}. Stop it, or use another --state-dir."
            ) from None
        self._locked = store.models.stat()

    def listen(self) -> None:
        agent = self._agent
        try:
            self._server = ControlServer(
                agent.store.root, agent.monitor.config.share_with_group, self._answer
            )
        except OSError as error:
            agent.report(event("failure", None, f"Running with no control socket: {error}."))

    def renew_if_deleted(self) -> None:
        """Someone may delete the state folder under the running daemon."""
        store = self._agent.store
        is_locked = (
            store.models.exists() and self._locked and os.path.samestat(self._locked, store.models.stat())
        )
        if is_locked and (self._server is None or (store.root / SOCKET).exists()):
            return
        self.lock()
        self.stop_listening()
        self.listen()
        self.renewals += 1
        self._agent.report(
            event("damage", None, f"{store.root} was deleted in part or whole, and is made anew.")
        )

    def stop_listening(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()

    def unlock(self) -> None:
        self._lock.close()
