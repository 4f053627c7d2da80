"""One job at a time. Work that keeps failing is tried ever more rarely."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.errors import EdgeqError
from edgeq.progress import Progress
from edgeq.runtime.child import Limits, run_job
from edgeq.runtime.job import Emit, Job, Result

FIRST_RETRY_S, RETRY_FACTOR, LAST_RETRY_S = 60.0, 4, 86400.0
WAIT_STEP_S = 0.1
LEAST_JOB_MEMORY_BYTES = 300_000_000
JOB_MEMORY_SHARE = 0.75


class Cancelled(EdgeqError):
    def __init__(self) -> None:
        super().__init__("The job was cancelled.")


@dataclass(frozen=True)
class JobRunner:
    """Runs jobs under one set of limits, and says when they are paused or cancelled."""

    limits: Limits
    on_progress: Callable[[Progress], None] = lambda _: None
    should_pause: Callable[[], bool] = lambda: False
    should_cancel: Callable[[], bool] = lambda: False

    def on_event(self, update: object) -> None:
        if isinstance(update, Progress):
            self.on_progress(update)

    def run(self, job: Job[Result], on_event: Emit | None = None) -> Result:
        try:
            return run_job(job, self.limits, on_event or self.on_event, self.should_pause, self.should_cancel)
        except EdgeqError:
            if self.should_cancel():
                raise Cancelled from None
            raise

    def wait_while(self, obstacle: Callable[[], str | None]) -> None:
        told = False
        while why := obstacle():
            if not told:
                self.on_progress(Progress(f"waiting, as {why}"))
                told = True
            if self.should_cancel():
                raise Cancelled
            time.sleep(WAIT_STEP_S)


def job_limits(monitor: Monitor) -> Limits:
    available = monitor.snapshot.memory.available_bytes
    room = None if available is None else max(LEAST_JOB_MEMORY_BYTES, int(available * JOB_MEMORY_SHARE))
    config = monitor.config
    return Limits(config.job_time_s, config.job_memory_bytes or room, config.job_low_priority)


@dataclass(frozen=True)
class Chore:
    """Work that the daemon gives itself."""

    kind: str
    model: str | None
    work: Callable[[JobRunner], object]
    release: str | None = None  # a new release does not inherit the old one's failures


class JobQueue:
    def __init__(self, monitor: Monitor, report: Report, on_done: Callable[[], None]) -> None:
        self.running: str | None = None
        self._monitor, self._report, self._on_done = monitor, report, on_done
        self._turn = threading.Lock()
        self._cancelled = self._closed = False
        self._chore: threading.Thread | None = None
        self._chore_label = ""
        self._retries: dict[tuple[str | None, ...], tuple[float, float]] = {}  # due at, last delay

    @contextmanager
    def turn(self, label: str, progress: Callable[[str], None] = lambda _: None) -> Iterator[JobRunner]:
        stages = [""]

        def follow(update: Progress) -> None:
            if update.stage != stages[0]:
                progress(update.stage)
                stages[0] = update.stage

        with self._turn:
            self.running, self._cancelled = label, False
            try:
                yield JobRunner(
                    job_limits(self._monitor),
                    follow,
                    should_pause=lambda: self._monitor.obstacle(running=True) is not None,
                    should_cancel=lambda: self._cancelled or self._closed,
                )
            finally:
                self.running = None

    @property
    def idle(self) -> bool:
        return not (self._closed or self._turn.locked() or self._chore)

    def offer(self, chore: Chore) -> bool:
        """Start it in the background, unless it failed too recently."""
        key = (chore.kind, chore.model, chore.release)
        if time.monotonic() < self._retries.get(key, (0, 0))[0]:
            return False
        self._chore = threading.Thread(target=self._do, args=(chore, key), name="chore", daemon=True)
        self._chore.start()
        return True

    def _do(self, chore: Chore, key: tuple[str | None, ...]) -> None:
        try:
            self._chore_label = f"{chore.kind} {chore.model or ''}".strip()
            with self.turn(self._chore_label) as job:
                chore.work(job)
            self._retries.pop(key, None)
        except Exception as error:  # whatever it was, the daemon goes on and the chore must not loop
            before = self._retries.get(key, (0, 0))[1]
            delay = min(LAST_RETRY_S, before * RETRY_FACTOR or FIRST_RETRY_S)
            self._retries[key] = (time.monotonic() + delay, delay)
            if not self._closed and not isinstance(error, Cancelled):
                message = f"The {chore.kind} failed and is tried again in {delay / 60:.0f} min. {error}"
                self._report(event("failure", chore.model, message, retry_s=delay))
        finally:
            self._chore = None
            self._on_done()

    def cancel(self) -> None:
        self._cancelled = True

    def cancel_chore(self) -> None:
        """For a command that would wait for it. At idle priority, or paused, that could take hours."""
        if self._chore and self.running == self._chore_label:
            self._cancelled = True

    def close(self) -> None:
        self._closed = True
        if self._turn.acquire(timeout=5):
            self._turn.release()
