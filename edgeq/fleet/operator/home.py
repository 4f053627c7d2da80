"""The operator's folder: the signing key, the broker's login, the journal and the models sent."""

from __future__ import annotations

import fcntl
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import write_atomically
from edgeq.fleet.credentials import read_secret
from edgeq.fleet.operator.changes import Change, Plan
from edgeq.fleet.operator.earlier_journals import upgrade
from edgeq.fleet.operator.journal import Journal, open_journal
from edgeq.fleet.parsing import parse
from edgeq.fleet.signing import Handover, Signer
from edgeq.fleet.wire import Rejected, as_json
from edgeq.store.locks import Busy

HOME_VARIABLE = "EDGEQ_FLEET_HOME"
KEY_VERSION = 1


def default_home() -> Path:
    configuration = Path(os.getenv("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Path(os.getenv(HOME_VARIABLE) or configuration / "edgeq" / "fleet")


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def key_file(self) -> Path:
        return self.path / "signing.key"

    @property
    def config_file(self) -> Path:
        return self.path / "operator.yaml"

    @property
    def journal_file(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def blobs(self) -> Path:
        return self.path / "blobs"

    def read_signer(self) -> Signer:
        if not self.key_file.exists():
            raise InputError(f"{self.key_file}: no signing key. Run 'edgeq fleet init', or pass --home.")
        content = read_secret(self.key_file)
        try:
            stored = json.loads(content)
            newer = stored["version"] > KEY_VERSION
            if not newer and len(seed := b64decode(stored["seed"], validate=True)) == 32:
                return Signer(seed, parse(tuple[Handover, ...], stored["handovers"]))
        except (ValueError, KeyError, TypeError, RecursionError, Rejected):
            newer = False
        if newer:
            raise InputError(f"{self.key_file}: was written by a newer edgeq. Upgrade edgeq.")
        raise InputError(f"{self.key_file}: is not an edgeq signing key. Restore it from a backup.")

    def write_signer(self, signer: Signer) -> None:
        stored = {
            "version": KEY_VERSION,
            "seed": b64encode(signer.seed).decode(),
            "handovers": signer.handovers,
        }
        write_atomically(self.key_file, json.dumps(stored, default=as_json).encode() + b"\n", 0o600)

    def journal(self, fleet: str) -> AbstractContextManager[Journal]:
        return open_journal(self.journal_file, fleet, upgrade)

    def exclusive(self) -> AbstractContextManager[None]:
        """For changing the key, which no other command may be signing with."""
        complaint = "A rollout or a command is running from this folder. Wait for it, or stop it."
        return _locked(self.path / "lock", fcntl.LOCK_EX | fcntl.LOCK_NB, complaint)

    def planning(self) -> AbstractContextManager[None]:
        """Around claiming devices for a change, and around adding or clearing files."""
        return _locked(self.path / "planning.lock", fcntl.LOCK_EX)

    @contextmanager
    def preparing(self) -> Iterator[Path]:
        """Marks a deploy that is not in the journal yet. `halt_preparations` deletes the mark."""
        mark = self.path / f"{os.urandom(6).hex()}.preparing"
        with _locked(mark, fcntl.LOCK_EX):
            try:
                yield mark
            finally:
                mark.unlink(missing_ok=True)

    def halt_preparations(self) -> int:
        """How many there were. A killed deploy leaves a mark that nobody holds."""
        halted = 0
        for mark in self.path.glob("*.preparing"):
            try:
                with _locked(mark, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    pass
            except Busy:
                halted += 1
            mark.unlink(missing_ok=True)
        return halted

    def require_idle(self, change: Change[Plan]) -> None:
        with self.running(change):
            pass

    @contextmanager
    def running(self, change: Change[Plan]) -> Iterator[None]:
        """One process to a change."""
        path = self.path / f"{change.id}.lock"
        complaint = f"'{change.summary}' is running in another process. Wait for it, or stop it with Ctrl-C."
        with (
            _locked(self.path / "lock", fcntl.LOCK_SH),
            _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB, complaint),
        ):
            try:
                yield
            finally:
                if not change.is_unfinished:
                    path.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path, how: int, complaint: str = "") -> Iterator[None]:
    """The lock ends with its process, however that ends."""
    with path.open("w") as file:
        try:
            fcntl.flock(file, how)
        except BlockingIOError:
            raise Busy(complaint) from None
        yield
