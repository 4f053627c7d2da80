"""The child's side of the jobs in `kept.py`. The daemon never imports this, as it needs NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeq.agent.building.kept import GatherJob, JudgeKeptJob, KeptInputs
from edgeq.card import FEWEST_SAMPLES, rounded_down
from edgeq.formats.port import Port
from edgeq.formats.samples import Samples, open_samples
from edgeq.formats.samples.stream import Inputs
from edgeq.progress import Progress
from edgeq.quality.judge import Judge, Row
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import fingerprint, open_inputs
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.packing import write_samples
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference
from edgeq.runtime.appearance import appearance_of
from edgeq.runtime.job import Emit
from edgeq.runtime.variety import inputs_per_scene, kinds, varied
from edgeq.store.captured import places_per_scene
from edgeq.store.input_ring import UNREADABLE, stored_inputs

GATHERED_SETS = 2  # so many times `keep_inputs` are gathered at most
RECOGNISING_SAMPLES = 32


def judge(job: JudgeKeptJob, emit: Emit) -> dict[str, list[float]]:
    source = open_model(Path(job.inputs.request.model))
    samples = _samples(job.inputs, source)
    if len(samples) < FEWEST_SAMPLES:
        return {}
    reference = _reference(source, samples, job.inputs.request)
    if reference.judge.needs_labels:
        return {}
    looks = np.stack([appearance_of(inputs) for inputs in samples])
    groups = kinds(looks, places_per_scene(job.inputs.count))
    figures = {}
    for done, (name, path) in enumerate(job.variants.items()):
        emit(Progress(f"judging {name} on kept inputs", done, len(job.variants)))
        rows = reference.rows_of(open_model(path))
        figures[name] = [
            _estimate(reference.judge, [rows[n] for n in group], inputs_per_scene(looks[group]))
            for group in groups
        ]
    return figures


def _reference(source: RunnableModel, samples: Samples, request: Request) -> Reference:
    """The user's own samples tell the task, as they did for the cards. A dark night might not."""
    if not (request.data or request.eval):
        return Reference.of(source, samples, request)
    given = open_inputs(source, replace(request, kept=None)).verification.first(RECOGNISING_SAMPLES)
    reference = Reference.of(source, given, request).on(samples)
    return reference if reference.judge.needs_labels else reference.with_answers_kept()


def _estimate(judge: Judge, rows: Sequence[Row], per_scene: float) -> float:
    quality = judge.quality(rows, np.ones(len(rows)), per_scene)
    estimate = replace(quality, scenes=round(len(rows) / per_scene)).estimate
    return rounded_down(quality.value) if estimate is None else estimate


def gather(job: GatherJob, emit: Emit) -> bool:
    source, count = open_model(Path(job.inputs.request.model)), job.inputs.count
    samples = _samples(job.inputs, source)
    firsts: dict[int, int] = {}
    for position, inputs in enumerate(samples):
        firsts.setdefault(fingerprint(inputs), position)
    distinct = replace(samples, indices=np.array(list(firsts.values()), np.intp))
    if len(distinct) < 2 * FEWEST_SAMPLES:
        return False
    looks = [appearance_of(inputs) for inputs in distinct]
    chosen = varied(looks, GATHERED_SETS * count, places_per_scene(count))
    job.output.touch(0o600)
    write_samples(
        job.output, replace(distinct, indices=distinct.indices[chosen]), source.inputs, "kept inputs"
    )
    return True


def _samples(inputs: KeptInputs, model: RunnableModel) -> Samples:
    # Held in memory, as the application may replace a file between two readings of it.
    fresh = list(_readable(inputs.files, model.inputs))
    samples = Samples(fresh.__getitem__, np.arange(len(fresh)))
    if not inputs.request.kept:
        return samples
    return open_samples(inputs.request.kept, model.inputs).followed_by(samples)


def _readable(files: Sequence[Path], ports: Sequence[Port]) -> Iterator[Inputs]:
    """Skips a file that is damaged, or that was kept for an earlier model with other inputs."""
    for file in files:
        with suppress(*UNREADABLE), np.load(file) as stored:
            arrays = stored_inputs(stored)
            if [(each.shape, each.dtype) for each in arrays] == [(port.shape, port.dtype) for port in ports]:
                yield arrays
