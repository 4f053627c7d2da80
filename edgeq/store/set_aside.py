"""Back ends that crashed, hung or answered wrongly: {name: {"stamp": of its library, "reason"}}."""

from __future__ import annotations

from edgeq.store.sealed import Damaged, read_sealed, write_sealed
from edgeq.store.store import Store

FILE = "set-aside.json"


def read_set_aside(store: Store) -> dict[str, dict[str, str]]:
    try:
        return read_sealed(store.root / FILE, dict)
    except Damaged:
        return {}  # each gets another trial, in a child process


def write_set_aside(store: Store, verdicts: dict[str, dict[str, str]]) -> None:
    write_sealed(store.root / FILE, verdicts)
