"""What a fleet may ask of a device. The daemon implements this; so does a simulated device."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

Document = dict[str, Any]
Progress = Callable[[str], None]


class Actions(Protocol):
    """Each call blocks until it is done, may come from any thread, and fails with EdgeqError."""

    def probe(self) -> Document: ...

    def diagnostics(self) -> Document: ...

    def requantize(self, name: str, precision: str | None, progress: Progress) -> Document: ...

    def benchmark(self, name: str, progress: Progress) -> Document: ...

    def pin(self, name: str, variant: str) -> None: ...

    def unpin(self, name: str) -> None: ...

    def set_profile(self, profile: str) -> None:
        """Choose a bundled profile by name, never by path. It outlives a restart."""

    def set_strategy(self, strategy: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def cancel(self) -> None:
        """End the running job, whose own call then fails."""

    def stage(self, name: str, model: Path, data: Path | None, progress: Progress) -> Document:
        """Store a model beside the live one and build its ladder, without switching.

        Returns {"sha256", "variants": cards, "refused": {precision: reason}, "chosen": the card
        that would go live}. Staging the same files again builds nothing.
        """

    def activate(self, name: str, sha256: str) -> None:
        """Make the staged or previous model with this hash live, keeping the live one for rollback."""

    def live_sha256(self, name: str) -> str | None: ...

    def roll_back(self, name: str) -> None:
        """Return to the previous model."""
