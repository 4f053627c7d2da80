"""Follow one change across its devices: keep their outcomes, and ask again those that fall silent."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeq.fleet.actions import Document
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.journal import Change, Journal
from edgeq.fleet.operator.session import BrokerSession, Message
from edgeq.fleet.orders import GIVEN_UP
from edgeq.fleet.signing import Signer
from edgeq.fleet.wire import MAX_TEXT, dig
from edgeq.progress import Progress

KINDS = ("status", "state", "result", "blob")  # what a session must hear in order to steer
TICK_S = 0.25
FIRST_GAP_S = 1.0
LONGEST_GAP_S = 15.0
ANSWERS_PER_SECOND = 500  # a large fleet is given longer, so that asking again does not add to the queue
DISTRUST = "It does not trust this key. Add the key to its 'trusted_keys'."


@dataclass(frozen=True)
class FleetOperator:
    home: Home
    signer: Signer
    journal: Journal
    session: BrokerSession
    show: Callable[[Progress], None] = lambda progress: None

    def order(self, device: str, kind: str, content: Document) -> Message:
        payload = self.signer.sign({"fleet": self.session.fleet, "device": device, "kind": kind, **content})
        return Message(self.session.topic(device, kind), payload, retain=kind == "desired")

    def device(self, name: str) -> Device:
        return self.session.devices.get(name) or Device(name)

    @property
    def blobs(self) -> Path:
        return self.home.blobs / self.session.fleet

    def objection_of(self, name: str, revision: int) -> str | None:
        """Why the device would refuse a desired state, which it does in silence."""
        if self.is_distrusted_by(name):
            return DISTRUST
        is_ahead = self.device(name).taken_revision >= revision
        return "It has a later revision. Check this machine's clock." if is_ahead else None

    def is_distrusted_by(self, name: str) -> bool:
        former = [handover["from"] for handover in self.signer.handovers]
        return self.device(name).distrusts([self.signer.public_key, *former])


def _outcome_of_new_state(plan: Document, device: Device) -> Document | None:
    """For a command that changed the desired state."""
    if "revision" not in plan:
        return None
    failure = None
    if setting := plan.get("setting"):
        if device.protocol < 2 or device.taken_revision < plan["revision"]:
            return None
        failure = dig(device.state, str, "unmet_settings", setting["id"])
    elif device.revision < plan["revision"]:
        return None
    else:  # a rollback
        records = dig(device.state, dict, "releases") or {}
        wanted = dig(device.state, list, "desired_releases") or []
        for identity, record in records.items():
            status = dig(record, str, "status")
            is_stuck = identity in plan["withdrawn"] and status == "stuck"
            if is_stuck or (
                identity in wanted and status in GIVEN_UP and dig(record, str, "name") == plan["arguments"][0]
            ):
                failure = dig(record, str, "message") or status
    return {"status": "failed", "message": failure[:MAX_TEXT]} if failure else {"status": "done"}


def reported_outcome(change: Change, device: Device) -> Document | None:
    """What the device's retained state says of this change."""
    if change.kind == "command" and (outcome := _outcome_of_new_state(change.plan, device)):
        return outcome
    if change.kind == "command":
        status = dig(device.state, str, "commands", change.id)
        return {"status": status} if status in ("accepted", "done", "failed") else None
    record = dig(device.state, dict, "releases", change.id)
    if (
        status := dig(record, str, "status")
    ) and status != "replaced":  # a later release is no news of this one
        figures: Document = {key: dig(record, float, key) for key in ("quality", "latency_ms")}
        figures["quality_basis"] = (dig(record, str, "quality_basis") or "")[:20] or None
        return {"status": status[:20], "message": (dig(record, str, "message") or "")[:MAX_TEXT], **figures}
    return None


def tally(outcomes: dict[str, Document]) -> dict[str, int]:
    return dict(Counter(outcome["status"] for outcome in outcomes.values()).most_common())


class Tracker:
    def __init__(self, operator: FleetOperator, change: Change) -> None:
        self.outcomes = operator.journal.outcomes(change)
        self.last_news_s = time.monotonic()
        self._operator, self._change = operator, change
        self._unsaved: set[str] = set()
        self._heard: set[str] = set()

    def note(self, device: str, outcome: Document) -> None:
        self._heard.add(device)
        self.last_news_s = time.monotonic()
        if outcome != self.outcomes.get(device):
            self.outcomes[device] = outcome
            self._unsaved.add(device)

    def save(self) -> None:
        self._operator.journal.save(self._change, {device: self.outcomes[device] for device in self._unsaved})
        self._unsaved.clear()

    def ask_until_done(
        self,
        stage: str,
        devices: Collection[str],
        is_pending: Callable[[str], bool],
        ask: Callable[[Sequence[str]], None],
        give_up: Callable[[], bool],
        has_it: Callable[[str], bool] = lambda device: False,
    ) -> None:
        """Ask the pending devices, and go on asking those that are silent, until none is pending.

        A device that `has_it` is at work, and asking again would only spend its link.
        """
        session = self._operator.session
        pending = list(filter(is_pending, devices))
        connection, gap_s, next_round_s = -1, FIRST_GAP_S, 0.0
        while pending and not give_up():
            if connection != session.connections or time.monotonic() >= next_round_s:
                if connection != session.connections:  # the broker may have lost what it held
                    connection, gap_s, silent = session.connections, FIRST_GAP_S, pending
                else:
                    silent = [d for d in pending if d not in self._heard and self._operator.device(d).online]
                    silent = [device for device in silent if not has_it(device)]
                self._heard.clear()
                ask(silent)
                next_round_s = time.monotonic() + gap_s + len(pending) / ANSWERS_PER_SECOND
                gap_s = min(LONGEST_GAP_S, 1.5 * gap_s)
            session.wait(TICK_S, lambda: not any(map(is_pending, pending[-50:])))  # noqa: B023
            pending = list(filter(is_pending, pending))
            if self._unsaved:
                self.save()
            self._operator.show(Progress(stage, len(devices) - len(pending), len(devices)))
