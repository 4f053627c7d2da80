"""The store's size limit. The source, the active rung and the rollback are never evicted."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

from edgeq.card import FLOAT
from edgeq.errors import EdgeqError
from edgeq.policy.ladder import ladder_of
from edgeq.store.store import Store, delete
from edgeq.store.sweep import sweep
from edgeq.units import format_bytes


class OverQuota(EdgeqError):
    """There is no room, even after evicting what may go."""


def used_bytes(store: Store) -> int:
    total = 0
    for top in (store.models, store.root / "quarantine"):
        for folder, _, files in os.walk(top):
            for file in files:
                with suppress(OSError):
                    total += os.lstat(os.path.join(folder, file)).st_size
    return total


def make_room(store: Store, needed_bytes: int, quota_bytes: int) -> None:
    if used_bytes(store) + needed_bytes <= quota_bytes:
        return
    with store.locked():
        sweep(store)
        delete(store.root / "quarantine")
        excess = used_bytes(store) + needed_bytes - quota_bytes
        spare = _evictable(store)
        if excess > sum(size for _, size, _, _ in spare):
            raise OverQuota(
                f"The store would pass its quota of {format_bytes(quota_bytes)} by {format_bytes(excess)}. "
                "Remove a model, or raise 'store_quota' in the configuration."
            )
        for _, size, name, variant in sorted(spare, key=lambda row: (row[0], -row[1])):
            if excess > 0:
                release = store.live(name)[1]
                kept = {key: each for key, each in release.variants.items() if key != variant}
                store.save_release(name, replace(release, variants=kept).evicting(variant))
                excess -= size
        sweep(store)


def _evictable(store: Store) -> list[tuple[bool, int, str, str]]:
    """Rows of: is on the ladder, bytes, model, variant."""
    rows = []
    for name in store.names():
        with suppress(EdgeqError):
            entry, release = store.live(name)
            kept = {FLOAT, entry.pinned_variant, entry.active and entry.active.variant}
            on_ladder = {card.variant for card in ladder_of(release.cards)}
            rows += [
                (key in on_ladder, variant.cards[0].bytes, name, key)
                for key, variant in release.variants.items()
                if key not in kept
            ]
    return rows
