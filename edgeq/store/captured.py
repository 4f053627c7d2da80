"""The folder in which an application keeps real inputs. It exists only while the owner consents."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeq.card import FEWEST_SAMPLES
from edgeq.errors import EdgeqError
from edgeq.store.checksummed import read_checksummed, write_checksummed
from edgeq.store.consent import Consent
from edgeq.store.store import CAPTURED, Store, delete

CONSENT = "consent.json"
INPUT_PATTERN = "input-*.npz"
MOST_PER_SCENE = 16
FEWEST_TO_BUILD = 2 * FEWEST_SAMPLES
# A program that seldom calls would take days to fill a set.
ENOUGH_IF_SLOW, SLOW_AFTER_S = 32, 300.0


@dataclass(frozen=True)
class KeptFile:
    path: Path
    changed_ns: int
    size_bytes: int


def kept_files(folder: Path) -> list[KeptFile]:
    """By slot, which is the order in which a set was filled."""
    files = []
    with suppress(OSError):
        for path in sorted(folder.glob(INPUT_PATTERN), key=lambda path: (len(path.name), path.name)):
            status = path.stat()
            files.append(KeptFile(path, status.st_mtime_ns, status.st_size))
    return files


def is_full(files: list[KeptFile], consent: Consent) -> bool:
    sizes = [file.size_bytes for file in files]
    return not consent.has_room(len(files) + 1, sum(sizes) + max(sizes, default=0))


def are_enough(files: list[KeptFile], consent: Consent) -> bool:
    """For a first build."""
    if len(files) < ENOUGH_IF_SLOW:
        return is_full(files, consent)
    oldest_s = min(file.changed_ns for file in files) / 1e9
    return is_full(files, consent) or time.time() - oldest_s > SLOW_AFTER_S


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
            make_captured(folder, consent)


def make_captured(folder: Path, consent: Consent) -> None:
    folder.mkdir(0o700)
    if consent.shared:
        folder.chmod(0o770)
        # Set-group-id serves older clients, which leave a file's group alone. The unit forbids it.
        with suppress(PermissionError):
            folder.chmod(0o2770)
    document = asdict(consent)
    if consent.most_bytes is None:  # an older client refuses keys that it does not know
        del document["most_bytes"], document["is_first_set"]
    write_checksummed(folder / CONSENT, document)
