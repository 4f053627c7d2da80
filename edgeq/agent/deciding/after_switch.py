"""The owner's command, run after each switch, beside the loop and never through a shell."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from edgeq.agent.events import Event, Report, event

TIME_LIMIT_S = 60.0


class AfterSwitch:
    """Runs one at a time. Of a model's switches that wait, only the last one matters."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._waiting: dict[str, tuple[Sequence[str], dict[str, str]]] = {}
        self._lock = threading.Lock()
        self._runner: threading.Thread | None = None

    def start(self, command: Sequence[str], switch: Event, path: Path) -> None:
        facts = {key: switch[key] for key in ("model", "backend", "threads")}
        facts |= {"variant": switch["active"], "reason": switch["message"], "path": path}
        with self._lock:
            self._waiting[str(switch["model"])] = (
                command,
                {f"EDGEQ_{k.upper()}": str(v) for k, v in facts.items()},
            )
            if self._runner is None:
                self._runner = threading.Thread(target=self._run_waiting, name="after-switch", daemon=True)
                self._runner.start()

    def finish(self) -> None:
        if runner := self._runner:
            runner.join(TIME_LIMIT_S)

    def _run_waiting(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._runner = None
                    return
                name = next(iter(self._waiting))
                command, variables = self._waiting.pop(name)
            if problem := _run(command, variables):
                self._report(event("failure", name, f"The after_switch command {problem}."))


def _run(command: Sequence[str], variables: dict[str, str]) -> str | None:
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            env=os.environ | variables,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return f"cannot start ({error})"
    try:
        return f"ended with code {code}" if (code := child.wait(TIME_LIMIT_S)) else None
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        return f"was ended after {TIME_LIMIT_S:.0f} s"
