"""The folder in which an application keeps real inputs. It exists only while the owner consents."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeq.card import FEWEST_SAMPLES
from edgeq.errors import EdgeqError
from edgeq.store.checksummed import read_checksummed, write_checksummed
from edgeq.store.store import CAPTURED, Store, delete

CONSENT = "consent.json"
INPUT_PATTERN = "input-*.npz"
MOST_PER_SCENE = 16


@dataclass(frozen=True)
class Consent:
    count: int
    every_s: float
    shared: bool  # with the store's group, for an application that runs as another user


def places_per_scene(count: int) -> int:
    """How many of `count` kept inputs one still scene may hold: enough to judge a rung on it."""
    return max(1, min(count // 4, max(count // 8, FEWEST_SAMPLES), MOST_PER_SCENE))


def input_file(folder: Path, slot: int) -> Path:
    return folder / INPUT_PATTERN.replace("*", str(slot))


def read_consent(folder: Path) -> Consent | None:
    try:
        return read_checksummed(folder / CONSENT, lambda content: Consent(**content))
    except EdgeqError:
        return None


def set_consent(store: Store, name: str, consent: Consent | None) -> None:
    """Any change starts afresh, so withdrawing consent deletes what was kept."""
    folder = store.folder(name) / CAPTURED
    if read_consent(folder) == consent and (consent or not folder.exists()):
        return
    with store.locked():
        delete(folder)
        if consent:
            folder.mkdir(0o700)
            if consent.shared:
                folder.chmod(0o770)
                # Set-group-id serves older clients, which leave a file's group alone. The unit forbids it.
                with suppress(PermissionError):
                    folder.chmod(0o2770)
            write_checksummed(folder / CONSENT, asdict(consent))
