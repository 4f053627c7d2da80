"""Jobs that a caller waits for."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path

from edgeq.api.arguments import Files
from edgeq.api.progress import ProgressArgument, receiver_for
from edgeq.files import TEMPORARY_PREFIX, sync_directory
from edgeq.formats.detect import KERAS, SAVED_MODEL, format_of
from edgeq.progress import Progress
from edgeq.quantizer.jobs import ConvertJob
from edgeq.runtime.child import Limits, run_job
from edgeq.runtime.job import Job, Result
from edgeq.scratch import scratch_folder

OnProgress = ProgressArgument


def wait_for(job: Job[Result], progress: OnProgress, memory_bytes: int | None = None) -> Result:
    show = receiver_for(progress)

    def on_event(update: object) -> None:
        if isinstance(update, Progress):
            show(update)

    return run_job(job, Limits(seconds=24 * 3600, memory_bytes=memory_bytes, low_priority=False), on_event)


def converted(model: Path, files: Files, progress: OnProgress) -> Path:
    """TensorFlow's formats become float TFLite. Any other model is read as it is."""
    if format_of(model) not in (SAVED_MODEL, KERAS):
        return model
    wait_for(ConvertJob(model, output := files.new_path(model.resolve().name)), progress)
    return output


def drafts_beside(output: Path) -> AbstractContextManager[Path]:
    """A folder on the output's disk, so that a draft can take the output's place by a rename."""
    return scratch_folder(TEMPORARY_PREFIX, output.parent)


def publish(draft: Path, output: Path) -> None:
    os.replace(draft, output)
    sync_directory(output.parent)
