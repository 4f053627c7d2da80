"""The child's side of the jobs in `jobs.py`. They are the same for every format."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeq.card import FLOAT, Quality
from edgeq.errors import EdgeqError, InputError
from edgeq.progress import Progress
from edgeq.quantizer.backend import FormatBackend, shares
from edgeq.quantizer.backends import backend_for, open_model
from edgeq.quantizer.description import Description
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.inputs import a_few_samples, open_inputs, port_change
from edgeq.quantizer.jobs import (
    BuildJob,
    BuildResult,
    Built,
    Checked,
    CheckJob,
    Compared,
    CompareJob,
    ConvertJob,
    FirstBuildJob,
    InspectJob,
    MeasureJob,
    Refused,
    RejudgeJob,
)
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.pipeline import make_candidate
from edgeq.quantizer.preparation import with_preparation_checked
from edgeq.quantizer.recipe import RecipeFile, read_recipe
from edgeq.quantizer.reporting.summary import notes_on
from edgeq.quantizer.verify import Reference
from edgeq.runtime.job import Emit
from edgeq.runtime.measure_job import Measured
from edgeq.spec import SOURCE_SPEC, Spec

CHECKED_SAMPLES, MEASURED_SAMPLES = 32, 3


def _outcome(job: BuildJob, backend: FormatBackend, spec: Spec, rules: RecipeFile) -> Built | Refused:
    """Plan, search, build and verify; then measure and write."""
    path = job.folder / spec.name
    try:
        if spec == SOURCE_SPEC:
            return Built(spec, path, backend.measure({})[0])
        planner = backend.planner(spec, rules)
        candidate = make_candidate(planner)
        if spec == job.specs[-1] and not job.report:
            backend.free_weights()  # timing loads the source as well, and is the job's peak of memory
        source_card, card = backend.measure({spec: candidate})
    except EdgeqError as error:
        return Refused(spec, str(error), error.exit_code)
    notes = notes_on(planner, candidate, card, source_card)
    report = None
    if job.report and isinstance(backend, GraphBackend):
        from edgeq.quantizer.reporting.report import write_report

        report = Path(f"{path}.html")
        write_report(report, backend, spec, candidate, [*backend.notes, *notes])
    weights = shares(backend.weight_counts(candidate))
    recipe = planner.recipe_text(candidate.recipe) if candidate.recipe.plan else None
    candidate.model.save(path)  # a full disk fails the job, as it is no verdict on the model
    return Built(spec, path, card, source_card, weights, recipe, tuple(notes), report)


def build(job: BuildJob, emit: Emit) -> BuildResult:
    request = job.request
    building = ""

    def progress(update: Progress) -> None:
        emit(replace(update, stage=f"{building}: {update.stage}") if building else update)

    kind = backend_for(Path(request.model))
    rules = read_recipe(Path(request.recipe), kind.weights_only) if request.recipe else RecipeFile()
    backend = kind.start(request, job.folder, progress)
    outcomes = []
    for spec in job.specs:
        building = spec.name
        backend = backend.for_spec(spec)
        outcome = _outcome(job, backend, spec, rules)
        outcomes.append(outcome)
        emit(outcome)
        if isinstance(outcome, Built) and job.is_enough(outcome.card):
            break
    return BuildResult(tuple(outcomes), backend.notes)


def check(job: CheckJob, emit: Emit) -> Checked:
    model = open_model(Path(job.request.model))
    inputs = open_inputs(model, job.request)
    reference = Reference.of(model, inputs.verification.first(CHECKED_SAMPLES), job.request)
    notes = with_preparation_checked(inputs.notes, reference, job.request)
    return Checked(notes, _check_models(job, model), model.can_scale and not inputs.calibration.made_up)


def check_and_build(job: FirstBuildJob, emit: Emit) -> BuildResult:
    """In one process, so that the samples are read only once."""
    model = open_model(Path(job.request.model))
    change = _check_models(job, model)
    can_scale = model.can_scale
    del model  # the build opens its own
    result = build(job, emit)
    emit(Checked(result.notes, change, can_scale))
    return result


def _check_models(job: CheckJob | FirstBuildJob, model: RunnableModel) -> str | None:
    """Refuses what cannot be stored. Returns how its ports differ from the replaced model's."""
    if not model.is_one_file:
        raise InputError(f"{model.path}: keeps its weights in other files. Save it as one file to store it.")
    for smaller in map(Path, job.request.also.values()):
        if difference := port_change(open_model(smaller), model, "the main one", grids=True):
            raise InputError(f"{smaller}: {difference} --also needs the same inputs and outputs.")
    change = None
    with suppress(InputError):  # a damaged live model is no reason to refuse its replacement
        change = port_change(model, open_model(job.replaces)) if job.replaces else None
    return change


def compare(job: CompareJob, emit: Emit) -> Compared:
    paths = [Path(job.request.model), *job.others]
    kind = backend_for(paths[0])
    for path in paths:
        if backend_for(path) is not kind:
            raise InputError(
                f"{path}: is not a model of {paths[0].name}'s format. Compare variants of one model."
            )
    return kind.compare(job.request, paths, emit)


def rejudge(job: RejudgeJob, emit: Emit) -> dict[str, Quality]:
    source = open_model(Path(job.request.model))
    verifier = open_inputs(source, job.request).verifier(source, job.request)
    qualities = {}
    for done, (name, path) in enumerate(job.variants.items()):
        emit(Progress(f"judging {name}", done, len(job.variants)))
        qualities[name] = verifier.quality_of(source if name == FLOAT else open_model(path))
    return qualities


def measure(job: MeasureJob, emit: Emit) -> dict[str, Measured]:
    from edgeq.runtime.measure import measure_rungs

    model = open_model(job.source)
    inputs = [
        sample[: model.main_input_count] for sample in a_few_samples(model, job.request, MEASURED_SAMPLES)
    ]
    return measure_rungs(job, inputs, emit)


def inspect(job: InspectJob, emit: Emit) -> Description:
    return backend_for(job.model).describe(job.model)


def convert(job: ConvertJob, emit: Emit) -> None:
    from edgeq.formats import tensorflow

    emit(Progress("converting to TFLite"))
    tensorflow.convert(job.model, job.output)
