"""A command or a rollout as the journal keeps it, and what became of it on each device."""

from __future__ import annotations

import getpass
import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from edgeq.fleet.orders import DesiredRelease, Setting
from edgeq.fleet.wire import Document, given_fields

# An outcome's status to begin with: of a one-off order, of a desired state, and of a rollout.
NO_ANSWER, SENT, NOT_SENT = "no answer", "sent", "not sent"
FINAL = ("done", "failed", "forgotten")  # of a command


@dataclass(frozen=True)
class Outcome:
    status: str
    wave: int | None = None
    message: str | None = None
    quality: float | None = None
    latency_ms: float | None = None
    quality_basis: str | None = None
    output: Document | None = None

    def to_json(self) -> Document:
        """Once a device has spoken of a release, a figure that it lacks is given as unknown."""
        figures = ("quality", "latency_ms", "quality_basis") if self.wave and self.message is not None else ()
        return given_fields(self) | {name: getattr(self, name) for name in figures}


def tally(outcomes: Mapping[str, Outcome]) -> dict[str, int]:
    return dict(Counter(outcome.status for outcome in outcomes.values()).most_common())


@dataclass(kw_only=True)
class Plan:
    timeout_s: float = 0.0
    standing_tags: tuple[str, ...] | None = None  # as `audience` takes them
    revision: int = 0  # of the desired states that it last changed
    # Devices of 0.1.0 that were told to leave a release, with the hash of a model that would not change.
    same_model: dict[str, str] = field(default_factory=dict)


@dataclass
class CommandPlan(Plan):
    command: str = ""
    arguments: tuple[str, ...] = ()
    counter: int = 0
    epochs: dict[str, str] = field(default_factory=dict)
    setting: Setting | None = None
    withdrawn: tuple[str, ...] = ()  # by a rollback


@dataclass(kw_only=True)
class RolloutPlan(Plan):
    release: DesiredRelease
    waves: tuple[float, ...]  # the percentage of devices reached after each
    max_failures: float  # the share of the devices reached so far
    online: int = 0  # when it was planned
    pause: bool = False  # for approval, between waves
    profile: str | None = None
    profile_document: str | None = None  # where that profile is not bundled
    wave: int = 0
    approved_wave: int = 0
    passed: bool = False
    reason: str | None = None  # for a halt
    protocol: int = 1  # of its oldest device

    @property
    def size_bytes(self) -> int:
        """The most that a device fetches."""
        return sum(blob.bytes for blob in self.release.as_fetched(self.protocol).blobs)


AnyPlan = TypeVar("AnyPlan", bound=Plan, covariant=True)


def _who() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"


@dataclass
class Change(Generic[AnyPlan]):
    summary: str
    key: str  # that signs its orders
    plan: AnyPlan
    status: str = "running"  # or "paused", "halting", "halted" or "done"
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    time: int = field(default_factory=lambda: round(time.time()))
    who: str = field(default_factory=_who)

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("running", "paused", "halting")
