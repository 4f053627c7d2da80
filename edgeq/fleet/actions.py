"""What a fleet may ask of a device. The daemon implements this; so does a simulated device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from edgeq.card import Card
from edgeq.fleet.wire import Document
from edgeq.store.arrival import Given

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Stored:
    """What is on disk under a model's name. The ids are the store's own, which follow from the content."""

    live: str | None = None
    sha256: str | None = None  # of the live source
    previous: str | None = None
    staged: str | None = None
    staged_variants: int = 0  # how far the staged release's build has come
    rolled_back: str | None = None  # the release that a rollback left
    pinned: str | None = None
    rungs: tuple[str, ...] = ()  # of the live release
    latency_ms: float | None = None  # on the active rung's card


@dataclass(frozen=True)
class Ladder:
    release: str  # the store's id
    sha256: str
    variants: list[Card]
    refused: dict[str, str]  # why, by precision
    chosen: Card  # the one that would go live


@dataclass(frozen=True)
class Choices:
    """The profile and strategy that the operator set."""

    profile: str | None = None
    document: str | None = None  # of a profile that is not bundled
    strategy: str | None = None


@dataclass(frozen=True)
class Calls:
    """The applications' use of a model's live release. The counts only rise while the daemon runs."""

    answered: int = 0
    errors: int = 0
    latency_ms: float | None = None  # the latest median
    rate_hz: float | None = None  # None while no application calls the model
    rate_scale: float = 1.0  # the share of their own rate that the applications are allowed
    wrong: str | None = None  # what an application found, if one of the release's rungs was wrong

    def to_json(self) -> dict[str, object]:
        """0.2.0 could not read a ledger that holds `wrong`."""
        return {name: value for name, value in vars(self).items() if name != "wrong"}


class Actions(Protocol):
    """Each call blocks until it is done, may come from any thread, and fails with EdgeqError.

    `stored`, `choices` and `calls` only read, and are quick.
    """

    def stored(self, name: str) -> Stored: ...

    def choices(self) -> Choices: ...

    def calls(self, name: str) -> Calls: ...

    def probe(self) -> Document: ...

    def diagnostics(self) -> Document: ...

    def requantize(self, name: str, precision: str | None, progress: Progress) -> Ladder: ...

    def benchmark(self, name: str, progress: Progress) -> Ladder: ...

    def pin(self, name: str, variant: str) -> None: ...

    def unpin(self, name: str) -> None: ...

    def set_profile(self, profile: str, document: str | None = None) -> None:
        """A bundled profile by name, or the document of another; never a path. It outlives a restart."""

    def set_strategy(self, strategy: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def cancel(self) -> None:
        """End the running job, whose own call then fails."""

    def stage(self, name: str, given: Given, is_wanted: Callable[[], bool]) -> Ladder:
        """Store a release beside the live one and build its ladder, without switching.

        Staging the same files again builds nothing. The job ends early once `is_wanted` is false.
        """

    def discard(self, name: str) -> None:
        """Drop what `stage` stored."""

    def activate(self, name: str, release: str) -> None:
        """Make the staged or previous release live, keeping the live one for a rollback."""

    def roll_back(self, name: str) -> None:
        """Return to the previous release, and drop the live one."""
