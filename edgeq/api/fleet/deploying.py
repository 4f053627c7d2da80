"""Roll a model out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgeq.api.arguments import argument_files
from edgeq.api.fleet.connection import Connection, Result, connect
from edgeq.api.fleet.profiles import profile_to_send
from edgeq.api.fleet.steering import take_up
from edgeq.api.foreground import wait_for
from edgeq.api.options import checked
from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.fleet.actions import Files
from edgeq.fleet.operator.devices import select
from edgeq.fleet.operator.publishing import Publisher
from edgeq.fleet.operator.rollout_plan import (
    RolloutOptions,
    interrupted_rollout,
    plan_rollout,
    with_expected_waves,
)
from edgeq.fleet.operator.uploads import blob_of, keep_copy
from edgeq.fleet.orders import MAX_LABEL, MAX_SMALLER_MODELS, Blob, Gates, Probation, Release
from edgeq.formats.detect import ONNX, TFLITE, format_of
from edgeq.progress import Progress
from edgeq.quantizer.jobs import CheckJob, PackJob
from edgeq.quantizer.request import Request
from edgeq.store.arrival import by_rung_name
from edgeq.store.location import parse_local_name

MAX_FILE_BYTES = 2_000_000_000
SUFFIXES = {TFLITE: ".tflite", ONNX: ".onnx"}
ARRAY_SUFFIXES = (".npz", ".npy")  # these travel as they are
NO_DATA = "Warning: with no --data, each device judges quality on made-up inputs, which proves little."


class RolloutPaused(KeyboardInterrupt):
    """Ctrl-C came after the rollout was recorded, so it can be resumed or halted."""


def deploy(
    name: str,
    model: Path,
    *,
    connection: Connection,
    data: Path | None = None,
    also: Sequence[Path] = (),
    label: str | None = None,
    image_mean: list[float] | None = None,
    image_std: list[float] | None = None,
    resize: str | None = None,
    channels: str | None = None,
    sample_rate: int | None = None,
    task: str | None = None,
    devices: Sequence[str] = (),
    tags: Sequence[str] = (),
    waves: tuple[float, ...] = RolloutOptions.waves,
    min_quality: float = Gates.min_quality,
    max_latency: float | None = None,
    max_slowdown: float | None = Gates.max_slowdown,
    probation: float = Probation.seconds,
    max_errors: float = Probation.max_errors,
    max_failures: float = RolloutOptions.max_failures,
    timeout: float = RolloutOptions.timeout_s,
    profile: str | None = None,
    pause: bool = False,
    dry_run: bool = False,
    check: bool = True,
    on_note: Callable[[str], None] = lambda note: None,
    progress: Callable[[Progress], None] = lambda step: None,
) -> Result:
    """Roll out to the devices and tags named, or to all. `max_latency` is in ms, other times in seconds."""
    name = parse_local_name(name)
    if label is not None and not (0 < len(label) <= MAX_LABEL and label.isprintable()):
        raise InputError(f"A label is one line of 1 to {MAX_LABEL} characters. Give another.")
    profile, document = profile_to_send(profile) if profile else (None, None)
    options = RolloutOptions(waves, max_failures, timeout, pause, profile, document)
    files = Files(
        model,
        data,
        None,
        by_rung_name(also),
        checked(resize=resize, channels=channels, sample_rate=sample_rate, task=task),
    )
    _check_models(files)
    with argument_files() as scratch:
        request = replace(_request(files), image_mean=image_mean, image_std=image_std)
        files = _with_packed_samples(files, request, scratch.folder, on_note, progress)
        for note in wait_for(CheckJob(_request(files)), progress).notes if check else ():
            on_note(str(note))
        if not data:
            on_note(NO_DATA)
        with connect(connection, progress=progress) as operator:
            targets = select(operator.session.devices, devices, tags)
            with operator.home.planning():
                release = replace(
                    _release(name, files, blob_of if dry_run else partial(keep_copy, operator.blobs)),
                    gates=Gates(min_quality, max_latency, max_slowdown),
                    label=label or model.name[:MAX_LABEL],
                    probation=Probation(probation, max_errors) if probation else None,
                )
                if earlier := interrupted_rollout(operator, targets, release):
                    change, outcomes = earlier, operator.journal.outcomes(earlier)
                else:
                    change, outcomes = plan_rollout(operator, targets, release, options)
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
                raise RolloutPaused from None


def _check_models(files: Files) -> None:
    if len(files.also) > MAX_SMALLER_MODELS:
        raise InputError(f"A release takes at most {MAX_SMALLER_MODELS} --also models. Leave some out.")
    for model in (files.model, *files.also.values()):
        require_file(model, MAX_FILE_BYTES)
        if format_of(model) not in SUFFIXES:
            raise InputError(f"{model}: is not a TFLite model, nor ONNX. Pass a .tflite or .onnx file.")


def _request(files: Files) -> Request:
    data, evaluation = (str(path) if path else None for path in (files.data, files.eval))
    also = {name: str(path) for name, path in files.also.items()}
    return Request(str(files.model), data, evaluation, also=also, **files.options)  # type: ignore[arg-type]


def _with_packed_samples(
    files: Files,
    request: Request,
    folder: Path,
    on_note: Callable[[str], None],
    progress: Callable[[Progress], None],
) -> Files:
    if files.data and (files.data.is_dir() or files.data.suffix.lower() not in ARRAY_SUFFIXES):
        job = PackJob(request, folder / "samples.npz")
        for note in wait_for(job, progress):
            on_note(str(note))
        files = replace(
            files, data=job.output, eval=job.validation_output if job.validation_output.exists() else None
        )
    elif request.image_mean or request.image_std:
        raise InputError("--image-mean and --image-std apply to a folder of images. Leave them out.")
    for samples in filter(None, (files.data, files.eval)):
        require_file(samples, MAX_FILE_BYTES)
    return files


def _release(name: str, files: Files, take: Callable[[Path, str], Blob]) -> Release:
    def model(path: Path) -> Blob:
        return take(path, SUFFIXES[format_of(path)])

    data, evaluation = (
        take(path, path.suffix.lower()) if path else None for path in (files.data, files.eval)
    )
    also = {prefix: model(path) for prefix, path in files.also.items()}
    return Release(
        "planned", name, model(files.model), data, Gates(), None, dict(files.options), evaluation, also
    )
