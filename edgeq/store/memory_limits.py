"""The memory that applications may use, kept where they can read it with no daemon and no configuration."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from edgeq.errors import EdgeqError
from edgeq.policy.memory_budget import DEFAULT_BUDGET_BYTES
from edgeq.policy.profile import Profile
from edgeq.store.checksummed import read_checksummed, write_checksummed
from edgeq.store.store import Store

FILE = "memory.json"


@dataclass(frozen=True)
class MemoryLimits:
    budget_bytes: int = DEFAULT_BUDGET_BYTES  # for all models together
    keep_free_bytes: int = Profile.memory_critical_bytes


def read_memory_limits(store: Store) -> MemoryLimits:
    try:
        return read_checksummed(
            store.root / FILE,
            lambda content: MemoryLimits(content["budget_bytes"], content["keep_free_bytes"]),
        )
    except EdgeqError:
        return MemoryLimits()


def save_memory_limits(store: Store, limits: MemoryLimits) -> None:
    if read_memory_limits(store) != limits:
        with store.locked():
            write_checksummed(store.root / FILE, asdict(limits))
