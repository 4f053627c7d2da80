"""How many real inputs an application may keep. It imports nothing, since `edgeq exec` must start fast."""

from __future__ import annotations

from dataclasses import dataclass, replace

USUAL_COUNT = 128
QUOTA_SHARE = 8  # a found model's inputs take at most one part in so many of the store's quota


@dataclass(frozen=True)
class Consent:
    count: int
    every_s: float
    shared: bool  # with the store's group, for an application that runs as another user
    most_bytes: int | None = None
    is_first_set: bool = False  # nothing can be built without it, so it is filled as fast as the calls come

    def for_found_model(self, quota_bytes: int, is_first_set: bool) -> Consent:
        return replace(self, most_bytes=quota_bytes // QUOTA_SHARE, is_first_set=is_first_set)

    def has_room(self, count: int, size_bytes: int) -> bool:
        """For so many inputs, of this size in all."""
        return count <= self.count and (self.most_bytes is None or size_bytes <= self.most_bytes)
