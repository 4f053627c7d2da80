"""The child's side of the jobs in `kept.py`. The daemon never imports this, as it needs NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from edgeq.agent.building.kept import Gathered, GatherJob, JudgeKeptJob, KeptInputs
from edgeq.card import FEWEST_SAMPLES, rounded_down
from edgeq.client.checking.samples import summaries_of
from edgeq.formats.arrays import MAX_ARRAYS, open_arrays
from edgeq.formats.port import Port
from edgeq.formats.samples import Samples, open_samples
from edgeq.formats.samples.kept_runs import RUNS, Run, run_lengths, write_runs
from edgeq.formats.samples.stream import Inputs
from edgeq.progress import Progress
from edgeq.quality.judge import Judge, Row
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import fingerprint, open_inputs
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference
from edgeq.runtime.appearance import appearance_of
from edgeq.runtime.job import Emit
from edgeq.runtime.variety import inputs_per_scene, kinds, varied
from edgeq.store.captured import FEWEST_TO_BUILD, places_per_scene
from edgeq.store.input_file import UNREADABLE, stored_calls

MOST_OF_A_BATCH = 64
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


def gather(job: GatherJob, emit: Emit) -> Gathered:
    source, count = open_model(Path(job.inputs.request.model)), job.inputs.count
    ports = source.inputs[: source.main_input_count]
    runs, in_sequence = _runs(job.inputs, ports)
    runs = _distinct(runs, in_sequence)
    looks = [appearance_of(run[-1]) for run in runs]
    most_runs = min(GATHERED_SETS * count, (MAX_ARRAYS - 2) // len(ports))
    if job.inputs.most_bytes and runs:
        usual_bytes = sum(array.nbytes for run in runs for row in run for array in row) / len(runs)
        most_runs = min(most_runs, int(job.inputs.most_bytes / usual_bytes))
    chosen = [runs[position] for position in varied(looks, most_runs, places_per_scene(count))]
    rows = [row for run in chosen for row in run]
    if (distinct := len(set(map(fingerprint, rows)))) < FEWEST_TO_BUILD:
        return Gathered(distinct)
    job.output.touch(0o600)
    write_runs(job.output, chosen, ports, in_sequence)
    return Gathered(distinct, summaries_of(_as_samples(rows).shuffled()), source.can_scale)


def _distinct(runs: list[Run], in_sequence: bool) -> list[Run]:
    """A step that repeats another still moves the state, so a sequence goes only as a whole."""
    seen: set[object] = set()
    distinct = []
    for run in runs:
        if in_sequence:
            parts = {tuple(map(fingerprint, run)): run}
        else:
            parts = {(fingerprint(row),): [row] for row in run}
        if new := [row for key, rows in parts.items() if key not in seen for row in rows]:
            distinct.append(new)
        seen.update(parts)
    return distinct


def _as_samples(rows: list[Inputs]) -> Samples:
    return Samples(rows.__getitem__, np.arange(len(rows)))


def _samples(inputs: KeptInputs, model: RunnableModel) -> Samples:
    return _as_samples([row for run in _runs(inputs, model.inputs)[0] for row in run])


def _runs(inputs: KeptInputs, ports: Sequence[Port]) -> tuple[list[Run], bool]:
    """And whether they are sequences. In memory, as the application may replace a file between readings."""
    runs, in_sequence = (
        _gathered_before(Path(inputs.request.kept), ports) if inputs.request.kept else ([], False)
    )
    for file in inputs.files:
        # A file may be damaged, or have been kept for an earlier model with other inputs.
        with suppress(*UNREADABLE), np.load(file) as stored:
            calls = stored_calls(stored)
            batches = [_rows_of(call, ports) for call in calls]
            if all(batches):
                # Each row of a batch has a state of its own, and only the first's steps are kept.
                runs.append(batches[0] if len(calls) == 1 else [rows[0] for rows in batches])
                in_sequence = in_sequence or len(calls) > 1
    return runs, in_sequence


def _gathered_before(path: Path, ports: Sequence[Port]) -> tuple[list[Run], bool]:
    samples, arrays = open_samples(path, ports), open_arrays(path)
    rows = iter(samples)
    lengths = run_lengths(arrays) if RUNS in arrays else [1] * len(samples)
    return [list(islice(rows, length)) for length in lengths], samples.in_sequence


def _rows_of(call: Inputs, ports: Sequence[Port]) -> list[Inputs]:
    """One for each of a batch, or none if the call does not fit the ports."""
    if [(array.ndim, array.dtype) for array in call] != [(len(port.shape), port.dtype) for port in ports]:
        return []
    is_batched = [port.shape[:1] == (1,) and 0 not in port.free_axes for port in ports]
    batch = max((len(array) for array, has_rows in zip(call, is_batched, strict=True) if has_rows), default=1)
    rows = []
    for row in range(min(batch, MOST_OF_A_BATCH)):
        pairs = zip(call, is_batched, strict=True)
        rows.append(
            [array[row : row + 1] if has_rows and len(array) == batch else array for array, has_rows in pairs]
        )
    return rows if rows and all(map(Port.takes, ports, (array.shape for array in rows[0]))) else []
