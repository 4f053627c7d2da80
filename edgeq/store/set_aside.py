"""Back ends that crashed, hung or answered wrongly: {name: {"stamp": of its library, "reason"}}."""

from __future__ import annotations

from edgeq.store.checksummed import Damaged, read_checksummed, write_checksummed
from edgeq.store.store import Store

FILE = "set-aside.json"


def read_set_aside(store: Store) -> dict[str, dict[str, str]]:
    try:
        return read_checksummed(store.root / FILE, dict)
    except Damaged:
        return {}  # each gets another trial, in a child process


def write_set_aside(store: Store, verdicts: dict[str, dict[str, str]]) -> None:
    write_checksummed(store.root / FILE, verdicts)
