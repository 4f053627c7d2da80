"""What this CPU and runtime are good at: measured once on small made-up layers, and then only read.

Planning asks this profile and never a stopwatch, so the same command writes the same file.
"""

from __future__ import annotations

import hashlib
import json
import math
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeq import __version__
from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.timing import least_seconds

FORMAT_VERSION = 1
# A way of computing must take under this share of the simpler one's time. A smaller gain hardly shows in a
# whole model, and so wide a margin gives the same verdict when the profile is taken again.
CLEARLY_FASTER = 0.8
TURNS, CALLS = 6, 3

Measure = Callable[[], float | None]  # its time over the simpler way's; None where it gives wrong numbers


def _machine(runtime: str) -> str:
    features = ""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        features = next((line for line in file if line.lower().startswith(("flags", "features"))), "")
    described = f"{__version__} {runtime} {platform.machine()} {features}"
    return hashlib.sha256(described.encode()).hexdigest()[:16]


class StoredAnswers:
    """Answers that hold for one version of edgeq and of a runtime, on one kind of CPU."""

    def __init__(self, folder: str | Path | None, name: str, runtime: str) -> None:
        self._path = Path(folder, f"{name}-{_machine(runtime)}.json") if folder else None
        self._answers = self._read()

    def answer(self, question: str, find: Callable[[], Any]) -> Any:
        """`find` runs in a fork. Its answer is None if the runtime refuses or crashes."""
        if question not in self._answers:
            try:
                found = isolated(find)
            except ModelRefused:
                found = None
            # Another job may have answered meanwhile, and both must then plan alike.
            self._answers = {question: found} | self._answers | self._read()
            self._write()
        return self._answers[question]

    def __contains__(self, question: str) -> bool:
        return question in self._answers

    def forget(self) -> None:
        self._answers = {}
        try:
            if self._path and self._path.exists():
                self._path.unlink()
        except OSError as error:
            raise EdgeqError(
                f"{self._path}: cannot be deleted ({error.strerror}). Run as its owner."
            ) from None

    def _read(self) -> dict[str, object]:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(self._path.read_bytes()) if self._path else {}
            if stored["version"] == FORMAT_VERSION:
                answers = stored["answers"].items()
                return {key: value for key, value in answers if isinstance(value, float | bool | None)}
        return {}

    def _write(self) -> None:
        if self._path:
            document = {"version": FORMAT_VERSION, "answers": self._answers}
            with suppress(OSError, EdgeqError):  # the job goes on, and the next one measures again
                self._path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._path, json.dumps(document, indent=1).encode())


class CpuProfile:
    """Each trait is measured when it is first asked for."""

    def __init__(self, folder: str | Path | None, runtime: str, traits: Mapping[str, Measure]) -> None:
        self.runtime, self.traits = runtime, traits
        self._stored = StoredAnswers(folder, "cpu-profile", runtime)

    def ratio(self, trait: str) -> float | None:
        ratio: float | None = self._stored.answer(trait, self.traits[trait]) if trait in self.traits else None
        return ratio

    def has_measured(self, trait: str) -> bool:
        return trait in self._stored

    def forget(self) -> None:
        self._stored.forget()

    def is_faster(self, trait: str) -> bool:
        return (ratio := self.ratio(trait)) is not None and ratio < CLEARLY_FASTER


def time_ratio(call: Callable[[], object], simpler: Callable[[], object]) -> float:
    """The two take turns, and each one's quickest call counts, so that other work changes little."""
    least = [math.inf, math.inf]
    for _ in range(TURNS):
        for position, each in enumerate((call, simpler)):
            least[position] = min(least[position], least_seconds(each, CALLS))
    return round(least[0] / least[1], 2) if least[1] else 1.0
