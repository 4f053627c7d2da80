"""edgeq.add, and the other calls that change the store."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from edgeq.agent.agent import Agent
from edgeq.agent.building.drift import Drift
from edgeq.agent.building.first_build import INT8, FirstBuild
from edgeq.agent.building.gathering import Gathering, TooFewInputs
from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.agent.config import service_user_of
from edgeq.agent.config_loader import load_config
from edgeq.agent.events import Event
from edgeq.agent.monitor import Monitor
from edgeq.api.arguments import DataArgument, Files, MetricArgument, ModelArgument, argument_files
from edgeq.api.device import Status
from edgeq.api.foreground import OnProgress, receiver_for
from edgeq.card import FEWEST_SAMPLES, NEEDS_SAMPLES
from edgeq.errors import EdgeqError, InputError
from edgeq.files import PathName
from edgeq.fleet.device.ledger import desired_on
from edgeq.formats.datasets import splits
from edgeq.notes import Note, note, warning
from edgeq.options.groups import AddOptions, default_threads
from edgeq.policy.building import wanted_precisions
from edgeq.policy.ladder import rung_called
from edgeq.progress import Progress
from edgeq.quantizer.jobs import BuildJob
from edgeq.runtime.job import Emit, Job, Result
from edgeq.scratch import tidy_ending
from edgeq.store.arrival import Given, by_rung_name
from edgeq.store.control import ask_daemon
from edgeq.store.location import parse_local_name
from edgeq.store.removal import noticing_removal


def _open_agent(**device: Any) -> tuple[Agent, list[Note]]:
    """With the list to which it adds the trouble that it meets."""
    settings = load_config(**device)
    notes: list[Note] = []
    if os.geteuid() == 0 and (user := service_user_of(settings.state_dir)):
        raise InputError(
            f"{settings.state_dir}: root's files there would be closed to the daemon. "
            f"Run this as '{user.pw_name}', or use the command, which does."
        )

    def note_trouble(event: Event) -> None:
        if event["kind"] in ("damage", "failure") and "variant" not in event:  # `add` notes those itself
            fields = {"model": "edgeq", **event}
            notes.append(note(str(fields.pop("kind")), "{model}: {message}", **fields))

    return Agent(settings, note_trouble), notes


def _pausing(monitor: Monitor, progress: Callable[[Progress], None]) -> Callable[[], bool]:
    was_paused = False

    def should_pause() -> bool:
        nonlocal was_paused
        monitor.read_if_due()
        why = monitor.obstacle(running=True)
        if why and not was_paused:
            stage = f"Paused, as {why}. It goes on by itself; after Ctrl-C the daemon finishes it."
            progress(Progress(stage, paused=True))
        was_paused = why is not None
        return was_paused

    return should_pause


@dataclass(frozen=True)
class _ThreadedRunner(JobRunner):
    """A release does not store its threads, so they are put into each build here."""

    threads: int | None = None

    def run(self, job: Job[Result], on_event: Emit | None = None) -> Result:
        if self.threads and isinstance(job, BuildJob):
            job = cast(Job[Result], replace(job, request=replace(job.request, threads=self.threads)))
        return super().run(job, on_event)


def _split(data: str | None, evaluation: str | None) -> tuple[Path | None, Path | None]:
    """A dataset's own split for validation serves where no other is named."""
    train, validation = splits(Path(data)) if data else (None, None)
    if evaluation:
        whole, part = splits(Path(evaluation))
        validation = part or whole
    return train, validation


def _smaller_models(files: Files, also: ModelArgument | Sequence[ModelArgument]) -> dict[str, Path]:
    models = [also] if isinstance(also, str | bytes | os.PathLike) else also
    return by_rung_name([files.model(each, f"also{n}") for n, each in enumerate(models, 1)])


def _deployed_notes(state_dir: Path, name: str) -> list[Note]:
    if not any(release.name == name for release in desired_on(state_dir).releases):
        return []
    text = (
        "The fleet's operator deployed '{name}', so the daemon brings that release back. "
        "Change it with 'edgeq fleet', or leave it with 'edgeq rollback {name}'."
    )
    return [warning("deployed", text, name=name)]


def add(
    name: str,
    model: ModelArgument,
    *,
    data: DataArgument | None = None,
    eval: DataArgument | None = None,
    also: ModelArgument | Sequence[ModelArgument] = (),
    precision: str | Sequence[str] = (),
    effort: str | None = None,
    min_quality: float | None = None,
    target_quality: float | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_size: str | int | tuple[int, int] | None = None,
    resize: str | None = None,
    channels: str | None = None,
    sample_rate: int | None = None,
    task: str | None = None,
    metric: MetricArgument | None = None,
    threads: int | None = None,
    now: bool = False,
    config: PathName | None = None,
    profile: PathName | None = None,
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
    progress: OnProgress = None,
) -> Status:
    """Store a model and build its ladder. Keywords are those of `edgeq add`."""
    options = AddOptions.checked(locals())
    name, show, precisions = parse_local_name(name), receiver_for(progress), options.precision
    if data is None and (needy := [each for each in precisions if each in NEEDS_SAMPLES]):
        raise InputError(f"{needy[0]} needs samples to calibrate on. Pass them with --data.")
    agent, notes = _open_agent(config=config, profile=profile, state_dir=state_dir, sysroot=sysroot)
    monitor, builder = agent.monitor, agent.builder
    limits = replace(job_limits(monitor), attended=True)
    job = (
        _ThreadedRunner(replace(limits, low_priority=False), show, threads=options.threads)
        if now
        else _ThreadedRunner(limits, show, _pausing(monitor, show), threads=options.threads)
    )
    with tidy_ending(), noticing_removal(agent.store, name):
        with argument_files() as files:
            effort = options.given().get("effort", monitor.profile.build_effort)
            given = Given(
                files.model(model),
                *_split(files.data(data, effort), files.eval(eval, effort)),
                files.metric(metric),
                _smaller_models(files, also),
                options,
            )
            wanted = precisions or wanted_precisions(
                monitor.snapshot, monitor.conditions, monitor.profile, True
            )
            may_start_early = given.samples and INT8.precision in wanted and (now or not monitor.obstacle())
            first = FirstBuild(files.new_path("first").parent, default_threads()) if may_start_early else None
            release_id, assumed = builder.stage(name, given, job, promote=True, first=first)
        if first and first.built:
            agent.go_live(name, release_id)
        notes += [*assumed, *_deployed_notes(agent.store.root, name)]
        if not now and (why := monitor.obstacle()):
            builder.verify_source(name, release_id, job)
            if builder.missing(agent.store.release(name, release_id)):
                text = "The ladder is left to the daemon, as {why}. To build it anyway, add --now."
                notes.append(note("deferred", text, why=why))
        else:
            for what, why in builder.complete(name, release_id, job, precisions).items():
                text = "{what} failed: {why}"
                notes.append(note("build_failed", text, what=what, why=why))
        agent.go_live(name, release_id)
    return Status.from_json(agent.settle(), name, tuple(notes))


def build(name: str | None = None, *, progress: OnProgress = None, **device: PathName | None) -> Status:
    """Build now, at full priority, what a daemon would build later. With no name, for every model."""
    agent, notes = _open_agent(**device)
    store, show = agent.store, receiver_for(progress)
    if name is not None:
        store.require(name)
    elif not store.names():
        raise InputError(f"There are no models in {store.root}. Run a program with 'edgeq exec' first.")
    limits = replace(job_limits(agent.monitor), attended=True, low_priority=False)
    for each in [name] if name else store.names():
        job = JobRunner(limits, partial(_show_for_model, show, each))
        try:
            with tidy_ending(), noticing_removal(store, each):
                failures = build_now(agent, each, job)
        except TooFewInputs as error:
            notes.append(note("too_few_inputs", "{model}: {why}", model=each, why=str(error)))
            continue
        except EdgeqError as error:  # the other models are still built
            failures = {"building": str(error)}
        for what, why in failures.items():
            notes.append(
                note("build_failed", "{model}: {what} failed: {why}", model=each, what=what, why=why)
            )
    return Status.from_json(agent.settle(), name, tuple(notes))


def _show_for_model(show: Callable[[Progress], None], name: str, update: Progress) -> None:
    show(replace(update, stage=f"{name}: {update.stage}"))


def build_now(agent: Agent, name: str, job: JobRunner, precisions: Sequence[str] = ()) -> dict[str, str]:
    """Returns what failed."""
    store, builder, entry = agent.store, agent.builder, agent.store.entry(name)
    ask_daemon(store.root, "give_way")
    if entry.staged and entry.promote:
        failures = builder.complete(name, entry.staged, job)
        agent.go_live(name, entry.staged)
        return failures
    if entry.live is None:  # the fleet's rollout is at work on it
        return {}
    release, gathering = store.release(name, entry.live), Gathering(store, agent.monitor, builder)
    if release.is_gathering:
        return gathering.build_first_ladder(name, release.id, job, precisions, afresh=True)
    if len(gathering.files(name)) >= FEWEST_SAMPLES:
        Drift(store, agent.monitor, builder, agent.report).check(name, release.id, job)
    return builder.complete(name, release.id, job, precisions)


def pin(name: str, variant: str | None, **device: PathName | None) -> Status:
    """Hold a model on one rung, or with None let the strategy choose again."""
    agent, notes = _open_agent(**device)
    variant = variant and rung_called(variant)
    agent.switcher.pin(name, variant)
    if (held := desired_on(agent.store.root).pin_of(name)) and held != variant:
        text = (
            "The fleet's operator pinned '{name}' to {held}, so the daemon pins it there again. "
            "Change it with 'edgeq fleet send'."
        )
        notes.append(warning("pinned_by_fleet", text, name=name, held=held))
    status = Status.from_json(agent.settle(), name, tuple(notes))
    if variant and (problem := status.problems.get(name)):
        raise EdgeqError(problem)
    return status


def rollback(name: str, **device: PathName | None) -> Status:
    """Return to the model that was live before, and drop the one that is live now."""
    agent, notes = _open_agent(**device)
    agent.switcher.roll_back(name)
    return Status.from_json(agent.settle(), name, tuple(notes))


def remove(name: str, **device: PathName | None) -> list[Note]:
    store = _open_agent(**device)[0].store
    store.remove(name)
    ask_daemon(store.root, "refresh")
    return _deployed_notes(store.root, name)
