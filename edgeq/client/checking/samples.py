"""Summarising stored samples."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import Samples
from edgeq.formats.samples.from_arrays import samples_from_file
from edgeq.runtime.appearance import figures_of
from edgeq.runtime.child import Limits, run_job
from edgeq.runtime.job import Emit
from edgeq.store.appearances import AppearanceJob, Summaries

MOST_SAMPLES = 128
TIME_LIMIT_S = 120.0


def summarise_for_application(job: AppearanceJob, ports: Sequence[Port]) -> Summaries:
    """Pictures and sounds need decoders and the model's metadata, which stay out of the application."""
    path = Path(str(job.request.data))
    path.stat()  # closed to other users
    if path.is_file() and path.suffix in (".npz", ".npy"):
        with suppress(InputError):  # it may leave out an input that is state
            return summaries_of(samples_from_file(path, ports).shuffled())
    return run_job(job, Limits(TIME_LIMIT_S, low_priority=False))


def summarise(job: AppearanceJob, emit: Emit) -> Summaries:
    from edgeq.quantizer.backends import open_model
    from edgeq.quantizer.inputs import a_few_samples

    return summaries_of(a_few_samples(open_model(Path(job.request.model)), job.request, MOST_SAMPLES))


def summaries_of(samples: Samples) -> Summaries:
    appearances = (figures_of(inputs) for inputs in samples.first(MOST_SAMPLES))
    return [[[float(f"{figure:.4g}") for figure in row] for row in each] for each in appearances]
