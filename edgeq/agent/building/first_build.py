"""A first int8, built at the least effort from the user's own files, so that a model is live soon."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgeq.agent.building.queue import Cancelled, JobRunner
from edgeq.errors import EdgeqError, InputError
from edgeq.files import cache_folder
from edgeq.options.groups import EFFORTS
from edgeq.quantizer.jobs import Built, Checked, CheckJob, FirstBuildJob
from edgeq.spec import Spec

INT8, LEAST_EFFORT = Spec("int8"), EFFORTS[0]


class FirstBuild:
    """`folder` is outside the store, which bad input must leave untouched."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.built: Built | None = None
        self._folder, self._threads = folder, threads

    def build(self, check: CheckJob, cache: Path, job: JobRunner) -> Checked | None:
        """Does the check as well. None if the job died: the full build then reports that fault."""
        checks: list[Checked] = []

        def on_event(update: object) -> None:
            job.on_event(update)
            if isinstance(update, Built):
                self.built = update
            elif isinstance(update, Checked):
                checks.append(update)

        request = replace(
            check.request,
            effort=LEAST_EFFORT,
            threads=self._threads,
            memory_bytes=job.limits.memory_bytes,
            cache_dir=str(cache if cache.is_dir() else cache_folder()),
        )
        try:
            job.run(FirstBuildJob(request, (INT8,), self._folder, replaces=check.replaces), on_event)
        except (Cancelled, InputError):
            raise
        except EdgeqError:
            return None
        return checks[0] if checks else None
