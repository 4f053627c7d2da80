"""Roll a model out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from edgeq.api.arguments import argument_files
from edgeq.api.fleet.connection import Connection, OnNote, OnStep, Result, connect, ignore
from edgeq.api.fleet.profiles import profile_to_send
from edgeq.api.fleet.steering import take_up
from edgeq.api.foreground import wait_for
from edgeq.errors import EdgeqError, InputError
from edgeq.files import PathName, require_file, sha256_of
from edgeq.fleet.operator.changes import Change, RolloutPlan
from edgeq.fleet.operator.deploy_options import DeployOptions
from edgeq.fleet.operator.devices import select, standing_tags
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.publishing import FleetOperator
from edgeq.fleet.operator.rollout_plan import plan_rollout, with_expected_waves
from edgeq.fleet.operator.uploads import blob_of
from edgeq.fleet.orders import MAX_LABEL, MAX_SMALLER_MODELS, Blob, DesiredRelease, Gates, Probation
from edgeq.fleet.sent_options import options_from_json, options_to_json
from edgeq.formats.detect import ONNX, TFLITE, format_of
from edgeq.notes import Note
from edgeq.policy.profile_file import bundled_profiles
from edgeq.quantizer.jobs import CheckJob, PackJob
from edgeq.store.arrival import Given, by_rung_name
from edgeq.store.location import parse_local_name
from edgeq.units import format_bytes, format_duration, one_of

MAX_FILE_BYTES = 2_000_000_000
SUFFIXES = {TFLITE: ".tflite", ONNX: ".onnx"}
ARRAY_SUFFIXES = (".npz", ".npy")  # these travel as they are
SLOW_LINK_KBITS = 64  # a second
WIRE_SHARE = 1.43  # of a release's bytes, as benchmarks/fleet_link.py measures it on such a link
INTERRUPTED = "the rollout is interrupted. Run 'edgeq fleet resume' or 'edgeq fleet halt'."
WAIT_OR_RESUME = "Wait for it if it is running, or run 'edgeq fleet resume'"
NO_DATA = "Warning: with no --data, each device judges quality on made-up inputs, which proves little."
NO_LIMIT = "Warning: --max-failures is 100%, so no failure halts this rollout."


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
    waves: tuple[float, ...] = DeployOptions.waves,
    min_quality: float = Gates.min_quality,
    max_latency: float | None = None,
    max_slowdown: float | str | None = Gates.max_slowdown,
    probation: float = Probation.seconds,
    max_errors: float = Probation.max_errors,
    max_failures: float = DeployOptions.max_failures,
    timeout: float = DeployOptions.timeout,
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
    profile, profile_document = profile_to_send(options.profile) if options.profile else (None, None)
    if profile and not profile_document:  # unlike `send`, a rollout does not wait to hear of a refusal
        one_of(*bundled_profiles())(profile)
    given = Given(model, Path(data) if data else None, also=by_rung_name(also), options=options)
    _check_files(given)
    if options.max_failures == 1:
        on_note(NO_LIMIT)
    with argument_files() as scratch, ExitStack() as preparation:
        home = Home(connection.home)
        may_send = not dry_run and home.key_file.exists()  # `connect` refuses a folder with no key
        mark = preparation.enter_context(home.preparing()) if may_send else None
        if data:  # preparing them may take minutes, so whatever would stop the rollout is found out first
            with connect(connection) as operator:
                chosen = select(operator.session.devices, devices, tags)
                if (rival := _unfinished(operator, chosen, name, sha256_of(model))) and not dry_run:
                    operator.home.require_idle(rival)
        job = PackJob(given.request(), scratch.folder / "samples.npz")
        given = _as_sent(given, job, check, on_note, progress)
        with connect(connection, progress=progress) as operator:
            chosen = select(operator.session.devices, devices, tags)
            with operator.home.planning():
                if mark and not mark.exists():
                    raise EdgeqError("'edgeq fleet halt' stopped this deploy before anything was sent.")
                preparation.close()
                take = blob_of if dry_run else operator.uploads.keep_copy
                plan = RolloutPlan(
                    release=(release := _release(name, given, job, options, take)),
                    standing_tags=standing_tags(devices, tags),
                    waves=options.waves,
                    max_failures=options.max_failures,
                    timeout_s=options.timeout,
                    pause=options.pause,
                    profile=profile,
                    profile_document=profile_document,
                )
                if change := _unfinished(operator, chosen, name, release.model.sha256, release):
                    outcomes = operator.journal.outcomes(change)
                else:
                    change, outcomes = plan_rollout(operator, chosen, plan)
                    if not dry_run:
                        operator.journal.save(change, outcomes)
            if dry_run:
                _warn_of_slow_links(change.plan, on_note)
                change.status = "dry run"
                return Result(change, with_expected_waves(operator, change.plan, outcomes))
            try:
                on_note(f"Rolling out {name}. 'edgeq fleet history' shows how far it is.")
                return take_up(operator, change)
            except KeyboardInterrupt:
                raise KeyboardInterrupt(INTERRUPTED) from None


def _unfinished(
    operator: FleetOperator, devices: list[str], name: str, sha256: str, release: DesiredRelease | None = None
) -> Change[RolloutPlan] | None:
    """An unfinished rollout to these devices of this model and, once known, release. Any other is refused."""
    for change, device in operator.rollouts_on(devices):
        earlier = change.plan.release
        is_same = release is None or (earlier.content, earlier.gates) == (release.content, release.gates)
        if is_same and (earlier.name, earlier.model.sha256) == (name, sha256):
            return change
        go_on = "Run 'edgeq fleet approve'" if change.status == "paused" else WAIT_OR_RESUME
        raise InputError(f"'{change.summary}' is unfinished on {device}. {go_on} or 'edgeq fleet halt'.")
    return None


def _warn_of_slow_links(plan: RolloutPlan, on_note: OnNote) -> None:
    kbits = plan.size_bytes * WIRE_SHARE * 8 / 1000
    if kbits / SLOW_LINK_KBITS > plan.timeout_s:
        on_note(
            f"Warning: at {SLOW_LINK_KBITS} kbit/s, {format_bytes(plan.size_bytes)} takes about "
            f"{format_duration(kbits / SLOW_LINK_KBITS)}. A device on less than "
            f"{kbits / plan.timeout_s:,.0f} kbit/s would fail its wave. Raise --timeout."
        )


def _check_files(given: Given) -> None:
    if len(given.also) > MAX_SMALLER_MODELS:
        raise InputError(f"A release takes at most {MAX_SMALLER_MODELS} --also models. Leave some out.")
    for model in (given.model, *given.also.values()):
        require_file(model, MAX_FILE_BYTES)
        if format_of(model) not in SUFFIXES:
            raise InputError(f"{model}: is not a TFLite model, nor ONNX. Pass a .tflite or .onnx file.")
    if not _needs_packing(given.samples) and (given.options.image_mean or given.options.image_std):
        raise InputError("--image-mean and --image-std apply to a folder of images. Leave them out.")


def _needs_packing(samples: Path | None) -> bool:
    return samples is not None and (samples.is_dir() or samples.suffix.lower() not in ARRAY_SUFFIXES)


def _as_sent(given: Given, job: PackJob, check: bool, on_note: OnNote, progress: OnStep) -> Given:
    """What a device gets: the samples as arrays, and the options that an order may hold."""
    notes: list[Note] = []
    if is_packed := _needs_packing(given.samples):
        notes += wait_for(job, progress)
        apart = job.validation_output if job.validation_output.exists() else None
        given = replace(given, samples=job.output, eval=apart)
    for samples in filter(None, (given.samples, given.eval)):
        if not require_file(samples, MAX_FILE_BYTES):
            raise InputError(f"{samples}: is empty. Save the samples again.")
    given = replace(given, options=options_from_json(options_to_json(given.options)))
    if check:  # packing has said all that there is to say of the user's own files
        found = wait_for(CheckJob(given.request()), progress).notes
        notes += [note for note in found if not (is_packed and "file" in note.fields)]
    for note in notes:
        on_note(str(note))
    if not given.samples:
        on_note(NO_DATA)
    return given


def _release(
    name: str, given: Given, job: PackJob, options: DeployOptions, take: Callable[[Path, str], Blob]
) -> DesiredRelease:
    def model(path: Path) -> Blob:
        return take(path, SUFFIXES[format_of(path)])

    def samples(path: Path | None) -> Blob | None:
        return take(path, path.suffix.lower()) if path and path.exists() else None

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
        *map(samples, job.picture_outputs),
    )
