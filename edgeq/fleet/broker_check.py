"""Find out whether a broker does what edgeq needs, with the configured login.

Everything is sent to this client's own `blob` topic, which its ACL opens both ways, and is cleared after.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from edgeq.fleet.credentials import load_credentials
from edgeq.fleet.link import Link
from edgeq.fleet.loop import Loop
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import MAX_MESSAGE_BYTES, chunk_topic, encode, topic

PATIENCE_S = 5.0
LARGEST_PATIENCE_S = 45.0  # there and back at 64 kbit/s


@dataclass(frozen=True)
class Ability:
    what: str
    fix: str | None  # None where the broker has it


class _Trial:
    def __init__(self, settings: FleetSettings) -> None:
        self.topic, self.loop = settings.topic("blob"), Loop()
        self._token = os.urandom(8).hex()
        self._heard: list[tuple[bytes, bool]] = []
        # An empty retained will shows that wills are allowed, and clears up if the trial is cut off.
        will = (self.topic, b"")
        self.link = Link(self.loop, settings, load_credentials(settings), f"edgeq-{self._token}", self, will)
        self.link.quiet = True

    def on_connect(self) -> None:
        pass

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if self._token.encode() in payload:
            self._heard.append((payload, retained))

    def message(self, size_bytes: int = 0) -> bytes:
        """It reads as a request for no chunks, which a running daemon and an operator both ignore."""
        return encode({"sha256": self._token * 4, "want": []}).ljust(size_bytes)

    def wait(self, condition: Callable[[], object], patience_s: float = PATIENCE_S) -> bool:
        self.loop.run_until(lambda: condition() or self.link.problem, patience_s)
        return bool(condition())

    def is_answered(self) -> bool:
        return self.wait(lambda: not self.link.in_flight) and not self.link.problem

    def echoes(self, payload: bytes, retain: bool, patience_s: float = PATIENCE_S) -> bool:
        self.link.publish(self.topic, payload, retain)
        return self.wait(lambda: any(heard == payload for heard, _ in self._heard), patience_s)

    def hands_over_retained(self, pattern: str) -> bool:
        self.link.unsubscribe([self.topic])
        self._heard.clear()
        self.link.subscribe([pattern])
        return self.wait(lambda: any(retained for _, retained in self._heard))


def check_broker(settings: FleetSettings) -> Iterator[Ability]:
    """Stops at the first lack that makes the rest meaningless."""
    trial = _Trial(settings)
    link = trial.link

    def ability(what: str, has_it: bool, fix: str) -> Ability:
        problem, link.problem = link.problem, None
        return Ability(what, None if has_it else f"{problem} {fix}" if problem else fix)

    try:
        link.open()
        yield ability(
            "a login with a retained will",
            trial.wait(lambda: link.connected),
            "Local work goes on without it.",
        )
        if not link.connected:
            return
        link.subscribe([trial.topic], settings.subscribe_qos)
        passes = trial.is_answered() and trial.echoes(trial.message(), retain=True) and trial.is_answered()
        yield ability("messages at QoS 1", passes, f"Let this login read, write and retain {trial.topic}.")
        if not passes:
            return
        fix = "Turn retained messages on. Without them a device that was off misses its orders."
        yield ability("retained messages", trial.hands_over_retained(trial.topic), fix)
        wildcard = topic(settings.name, "+", "blob")
        fix = "Only the operator needs this: without it, no command finds the devices."
        yield ability("retained messages under a wildcard", trial.hands_over_retained(wildcard), fix)
        link.unsubscribe([wildcard])
        link.subscribe([trial.topic, chunk_topic(settings.name, "0" * 64, 0)])
        fix = "Allow them, or devices get a model only while 'deploy' runs."
        yield ability("topics of seven levels", trial.is_answered(), fix)
        link.publish(trial.topic, b"", retain=True)
        is_large_enough = trial.echoes(trial.message(MAX_MESSAGE_BYTES), False, LARGEST_PATIENCE_S)
        yield ability(
            f"messages of {MAX_MESSAGE_BYTES:,} bytes", is_large_enough, "Raise its limit to 128 KB."
        )
    finally:
        trial.is_answered()
        link.close()
        trial.loop.close()
