"""Check a model and build its first variant in one process, so that the samples are read only once."""

from __future__ import annotations

from pathlib import Path

from edgeq.quantizer.backends import open_model
from edgeq.quantizer.handlers import build, check_models
from edgeq.quantizer.jobs import BuildResult, Checked, CheckJob, FirstBuildJob
from edgeq.runtime.job import Emit


def check_and_build(job: FirstBuildJob, emit: Emit) -> BuildResult:
    model = open_model(Path(job.request.model))
    change, can_scale = check_models(CheckJob(job.request, job.replaces), model), model.can_scale
    del model  # the build opens its own
    result = build(job, emit)
    emit(Checked(result.notes, change, can_scale))
    return result
