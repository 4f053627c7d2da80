"""Jobs that a caller waits for."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from edgeq.api.arguments import Files
from edgeq.errors import InputError
from edgeq.files import TEMPORARY_PREFIX, sync_directory
from edgeq.formats.detect import KERAS, SAVED_MODEL, format_of
from edgeq.progress import Progress
from edgeq.quantizer.jobs import ConvertJob
from edgeq.runtime.child import Limits, run_job
from edgeq.runtime.job import Job, Result
from edgeq.scratch import scratch_folder

OnProgress = Callable[[Progress], object] | bool | None


def receiver_for(progress: OnProgress) -> Callable[[object], None]:
    """It takes a job's events. True prints each stage on stderr as it begins."""
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise InputError(f"progress: is {type(progress).__name__}. Pass True, or a function.")
    last_stage = None

    def receive(update: object) -> None:
        nonlocal last_stage
        if not isinstance(update, Progress):
            return
        if callable(progress):
            progress(update)
        elif progress and update.stage != last_stage:
            print(f"edgeq: {update.stage}", file=sys.stderr)
        last_stage = update.stage

    return receive


def wait_for(job: Job[Result], progress: OnProgress, memory_bytes: int | None = None) -> Result:
    limits = Limits(seconds=24 * 3600, memory_bytes=memory_bytes, low_priority=False)
    return run_job(job, limits, receiver_for(progress))


def converted(model: Path, files: Files, progress: OnProgress) -> Path:
    """TensorFlow's formats become float TFLite. Any other model is read as it is."""
    if format_of(model) not in (SAVED_MODEL, KERAS):
        return model
    wait_for(ConvertJob(model, output := files.new_path(model.resolve().name)), progress)
    return output


def scratch_beside(output: Path) -> AbstractContextManager[Path]:
    """A folder on the output's disk, so that a file in it can take the output's place by a rename."""
    return scratch_folder(TEMPORARY_PREFIX, output.parent)


def publish(unpublished: Path, output: Path) -> None:
    os.replace(unpublished, output)
    sync_directory(output.parent)
