"""Loading a stored model's rungs on a program's own runtime, with the program's own model as the source."""

from __future__ import annotations

import hashlib
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeq.client.decided import DecidedRungs, Loaded, Rung, log, read_verified, source_decision
from edgeq.client.entry_point import Arrays, Structure
from edgeq.files import cache_folder
from edgeq.runtime.backends import BUILTIN
from edgeq.store.records import Active, Release
from edgeq.store.store import Store

TRIAL_TIME_S = 120.0
# What is known of a rung on a runtime other than edgeq's, as the ends of empty files' names.
LOADS, PASSED = "loads", "passed"


class Call(ABC):
    """One call that a program makes on its own session or interpreter."""

    @abstractmethod
    def run_as_asked(self) -> Any:
        """Exactly what would happen without edgeq."""

    @abstractmethod
    def inputs(self) -> Arrays | None:
        """None where only the program's own model can take the call."""

    @abstractmethod
    def own_outputs(self, inputs: Arrays) -> Arrays:
        """From the program's own model."""

    @abstractmethod
    def deliver(self, outputs: Arrays) -> Any:
        """Hand them to the program, as its own model would have."""


class _Current(threading.local):
    call: Call


current = _Current()


class OwnModel:
    """Whichever session or interpreter this thread's call was made on."""

    holds_state = False  # that is the affair of each interpreter

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    def run(self, signature: str | None, inputs: Arrays) -> Arrays:
        return current.call.own_outputs(inputs)

    def reset(self) -> None:
        pass


@dataclass(frozen=True)
class ProgramRuntime:
    """How a program runs one model. A rung gets the same threads, so that it is never the slower."""

    module: str
    version: str
    suffix: str
    structure: Structure
    threads: int  # 0 leaves it to the runtime
    load: Callable[[bytes, bool], Loaded]  # from a file's content, and whether XNNPACK is to run it

    @property
    def cpu_clock(self) -> Callable[[], float]:
        return time.thread_time if self.threads == 1 else time.process_time


class ProgramRungs(DecidedRungs):
    def __init__(self, store: Store, name: str, runtime: ProgramRuntime, own: OwnModel) -> None:
        super().__init__(store, name)
        self.is_bypassed = False  # the program's own model answers, so no rung need be loaded
        self.is_refused = False  # the rung that is decided on
        self._runtime, self._own = runtime, own

    def first(self) -> Rung:
        entry, release = self.store.live(self.name)
        return self._load(entry.active or source_decision(release, ""), lambda: None)

    def has_source_ready(self, release: Release) -> bool:
        return True

    def remember_pass(self, rung: Rung) -> None:
        self._remember(str(rung.sha256), PASSED)

    def _load(self, active: Active, before_loading: Callable[[], None]) -> Rung:
        self.is_refused = False
        return super()._load(active, before_loading)

    def _rung_for(self, active: Active, release: Release | None, before_loading: Callable[[], None]) -> Rung:
        assert release
        own = Rung(
            source_decision(release, "").rung, self._own, release.sha256, None, self._runtime.cpu_clock
        )
        if self.is_bypassed or active.sha256 == release.sha256:
            return own
        try:
            return self._open(active, release, before_loading)
        except Exception as error:
            log.warning("%s: %s does not load here: %r", self.name, active.rung, error)
            self.is_refused = True
            return own

    def _open(self, active: Active, release: Release, before_loading: Callable[[], None]) -> Rung:
        """On the CPU, whatever back end was decided on."""
        runtime, path = self._runtime, self.store.folder(self.name) / active.file
        model = read_verified(path, active.sha256)
        variant = release.variants[active.variant or active.rung]
        is_unproven = variant.runtime != runtime.version and not self._marker(active.sha256, PASSED).exists()
        if is_unproven and runtime.structure.has_state:
            raise RuntimeError("it keeps state, so it cannot be checked on another runtime than edgeq's")
        if is_unproven and not self._marker(active.sha256, LOADS).exists():
            _try_in_a_child(runtime.module, path)
            self._remember(active.sha256, LOADS)
        before_loading()
        loaded = runtime.load(model, active.backend["name"] != BUILTIN.name)
        name = active.rung if active.backend["name"] == BUILTIN.name else variant.cards[0].name
        return Rung(name, loaded, active.sha256, None, runtime.cpu_clock, is_unproven=is_unproven)

    def _marker(self, sha256: str, verdict: str) -> Path:
        pair = hashlib.sha256(f"{self._runtime.version} {sha256}".encode()).hexdigest()[:24]
        return cache_folder() / "rungs-tried-1" / f"{pair}.{verdict}"

    def _remember(self, sha256: str, verdict: str) -> None:
        marker = self._marker(sha256, verdict)
        with suppress(OSError):  # it is then tried again at the next start
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _try_in_a_child(module: str, path: Path) -> None:
    """A runtime may abort on a file that is newer than it, and that must not end the program."""
    import subprocess

    if not Path(sys.executable or "").name.startswith("python"):
        raise RuntimeError("the program embeds Python, so there is none to try the rung in")
    script = Path(__file__).with_name("load_trial.py")
    done = subprocess.run(
        [sys.executable, "-S", str(script), module, str(path), *sys.path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        timeout=TRIAL_TIME_S,
        check=False,
        start_new_session=True,
    )
    # By its word and not its exit code, which a program that reaps its children takes first.
    if not done.stdout.endswith(b"survived\n"):
        raise RuntimeError(f"it failed in a trial: {done.stderr[-200:]!r}")
