"""Roll a model out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgeq.api.arguments import argument_files
from edgeq.api.fleet.connection import Connection, OnNote, OnStep, Result, connect, ignore
from edgeq.api.fleet.profiles import profile_to_send
from edgeq.api.fleet.steering import take_up
from edgeq.api.foreground import wait_for
from edgeq.errors import InputError
from edgeq.files import PathName, require_file
from edgeq.fleet.operator.deploy_options import DeployOptions
from edgeq.fleet.operator.devices import select
from edgeq.fleet.operator.publishing import Publisher
from edgeq.fleet.operator.rollout_plan import (
    RolloutOptions,
    interrupted_rollout,
    plan_rollout,
    with_expected_waves,
)
from edgeq.fleet.operator.uploads import blob_of, keep_copy
from edgeq.fleet.orders import MAX_LABEL, MAX_SMALLER_MODELS, Blob, DesiredRelease, Gates, Probation
from edgeq.fleet.sent_options import options_from_json, options_to_json
from edgeq.formats.detect import ONNX, TFLITE, format_of
from edgeq.quantizer.jobs import CheckJob, PackJob
from edgeq.store.arrival import Given, by_rung_name
from edgeq.store.location import parse_local_name

MAX_FILE_BYTES = 2_000_000_000
SUFFIXES = {TFLITE: ".tflite", ONNX: ".onnx"}
ARRAY_SUFFIXES = (".npz", ".npy")  # these travel as they are
INTERRUPTED = "the rollout is interrupted. Run 'edgeq fleet resume' or 'edgeq fleet halt'."
NO_DATA = "Warning: with no --data, each device judges quality on made-up inputs, which proves little."


def deploy(
    name: str,
    model: Path,
    *,
    connection: Connection,
    data: PathName | None = None,
    also: Sequence[Path] = (),
    label: str | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_size: str | int | tuple[int, int] | None = None,
    resize: str | None = None,
    channels: str | None = None,
    sample_rate: int | None = None,
    task: str | None = None,
    devices: Sequence[str] = (),
    tags: Sequence[str] = (),
    waves: tuple[float, ...] = RolloutOptions.waves,
    min_quality: float = Gates.min_quality,
    max_latency: float | None = None,
    max_slowdown: float | str | None = Gates.max_slowdown,
    probation: float = Probation.seconds,
    max_errors: float = Probation.max_errors,
    max_failures: float = RolloutOptions.max_failures,
    timeout: float = RolloutOptions.timeout_s,
    profile: str | None = None,
    pause: bool = False,
    dry_run: bool = False,
    check: bool = True,
    on_note: OnNote = ignore,
    progress: OnStep = ignore,
) -> Result:
    """Roll out to the devices and tags named, or to all. `max_latency` is in ms, other times in seconds."""
    max_slowdown = "off" if max_slowdown is None else max_slowdown  # elsewhere None is the default
    probation = probation or 0
    options = DeployOptions.checked(locals())
    name = parse_local_name(name)
    sent_profile = profile_to_send(options.profile) if options.profile else (None, None)
    rollout = RolloutOptions(
        options.waves, options.max_failures, options.timeout, options.pause, *sent_profile
    )
    given = Given(model, Path(data) if data else None, also=by_rung_name(also), options=options)
    _check_models(given)
    with argument_files() as scratch:
        given = _as_sent(given, scratch.folder, on_note, progress)
        for note in wait_for(CheckJob(given.request()), progress).notes if check else ():
            on_note(str(note))
        if not data:
            on_note(NO_DATA)
        with connect(connection, progress=progress) as operator:
            targets = select(operator.session.devices, devices, tags)
            with operator.home.planning():
                take = blob_of if dry_run else partial(keep_copy, operator.blobs)
                release = _release(name, given, options, take)
                if earlier := interrupted_rollout(operator, targets, release):
                    change, outcomes = earlier, operator.journal.outcomes(earlier)
                else:
                    change, outcomes = plan_rollout(operator, targets, release, rollout)
                if dry_run:
                    expected = with_expected_waves(operator, change, outcomes)
                    return Result(replace(change, status="dry run"), expected)
                if not earlier:
                    with operator.journal.transaction():
                        operator.journal.save_release(replace(release, id=change.id))
                        operator.journal.save(change, outcomes)
            try:
                on_note(f"Rolling out {name}. 'edgeq fleet history' shows how far it is.")
                Publisher(operator).catch_up()
                return take_up(operator, change)
            except KeyboardInterrupt:
                raise KeyboardInterrupt(INTERRUPTED) from None


def _check_models(given: Given) -> None:
    if len(given.also) > MAX_SMALLER_MODELS:
        raise InputError(f"A release takes at most {MAX_SMALLER_MODELS} --also models. Leave some out.")
    for model in (given.model, *given.also.values()):
        require_file(model, MAX_FILE_BYTES)
        if format_of(model) not in SUFFIXES:
            raise InputError(f"{model}: is not a TFLite model, nor ONNX. Pass a .tflite or .onnx file.")


def _as_sent(given: Given, folder: Path, on_note: OnNote, progress: OnStep) -> Given:
    """What a device gets: the samples as arrays, and the options that an order may hold."""
    if given.samples and (given.samples.is_dir() or given.samples.suffix.lower() not in ARRAY_SUFFIXES):
        job = PackJob(given.request(), folder / "samples.npz")
        for note in wait_for(job, progress):
            on_note(str(note))
        apart = job.validation_output if job.validation_output.exists() else None
        given = replace(given, samples=job.output, eval=apart)
    elif given.options.image_mean or given.options.image_std:
        raise InputError("--image-mean and --image-std apply to a folder of images. Leave them out.")
    for samples in filter(None, (given.samples, given.eval)):
        require_file(samples, MAX_FILE_BYTES)
    return replace(given, options=options_from_json(options_to_json(given.options)))


def _release(
    name: str, given: Given, options: DeployOptions, take: Callable[[Path, str], Blob]
) -> DesiredRelease:
    def model(path: Path) -> Blob:
        return take(path, SUFFIXES[format_of(path)])

    def samples(path: Path | None) -> Blob | None:
        return take(path, path.suffix.lower()) if path else None

    return DesiredRelease(
        "planned",
        name,
        model(given.model),
        samples(given.samples),
        Gates(options.min_quality, options.max_latency, options.max_slowdown),
        options.label or given.model.name[:MAX_LABEL],
        given.options,
        samples(given.eval),
        {prefix: model(path) for prefix, path in given.also.items()},
        Probation(options.probation, options.max_errors) if options.probation else None,
    )
