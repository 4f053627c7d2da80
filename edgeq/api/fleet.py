"""The operator's side of a fleet: connect to it, and roll a model out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeq.api.foreground import wait_for
from edgeq.documents import Section, read_document
from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.fleet.actions import Document
from edgeq.fleet.operator.devices import select
from edgeq.fleet.operator.home import Home, default_home
from edgeq.fleet.operator.journal import Change, open_journal
from edgeq.fleet.operator.rollout import Rollout, RolloutOptions, plan_rollout
from edgeq.fleet.operator.session import Session
from edgeq.fleet.operator.tracking import KINDS, Operator
from edgeq.fleet.orders import Gates
from edgeq.fleet.settings import FleetSettings, read_fleet_settings
from edgeq.formats.detect import TFLITE, format_of
from edgeq.progress import Progress
from edgeq.quantizer.jobs import CheckJob, PackJob
from edgeq.quantizer.request import Request

MAX_FILE_BYTES = 2_000_000_000
NO_DATA = "Warning: with no --data, each device judges quality on made-up inputs, which proves little."


@dataclass(frozen=True)
class Connection:
    """Which fleet, and how to log in. What is left out comes from the configuration saved in `home`."""

    home: Path = field(default_factory=default_home)
    broker: str | None = None
    fleet: str | None = None
    config: Path | None = None

    def settings(self) -> FleetSettings:
        settings = read_fleet_settings(Section(None, "--broker"), self.broker)
        saved = Home(self.home).config_file
        if self.config:
            settings = read_settings(self.config, self.broker)
        elif saved.exists() and (own := read_settings(saved)):
            # The saved password goes to no broker but its own.
            settings = own if settings is None or set(settings.brokers) <= set(own.brokers) else settings
        if settings is None:
            raise InputError("No broker is known. Pass --broker mqtt://HOST:PORT, or run 'edgeq fleet init'.")
        return replace(settings, name=self.fleet or settings.name)


@dataclass(frozen=True)
class Deployment:
    change: Change
    outcomes: dict[str, Document]  # by device


class RolloutPaused(KeyboardInterrupt):
    """Ctrl-C came after the rollout was recorded, so it can be resumed or halted."""


def read_settings(config: Path, broker: str | None = None) -> FleetSettings | None:
    document = read_document(config)
    document.require_version(1)
    return read_fleet_settings(document.section("fleet"), broker)


@contextmanager
def connect(
    connection: Connection, *, progress: Callable[[Progress], None] = lambda step: None
) -> Iterator[Operator]:
    home = Home(connection.home)
    signer, settings = home.read_signer(), connection.settings()
    with open_journal(home.journal_file, settings.name) as journal, Session(settings, KINDS) as session:
        yield Operator(home, signer, journal, session, progress)


def deploy(
    name: str,
    model: Path,
    *,
    connection: Connection,
    data: Path | None = None,
    image_mean: list[float] | None = None,
    image_std: list[float] | None = None,
    devices: Sequence[str] = (),
    tags: Sequence[str] = (),
    waves: tuple[float, ...] = RolloutOptions.waves,
    min_quality: float = Gates.min_quality,
    max_latency: float | None = None,
    max_slowdown: float | None = Gates.max_slowdown,
    max_failures: float = RolloutOptions.max_failures,
    timeout: float = RolloutOptions.timeout_s,
    profile: str | None = None,
    check: bool = True,
    on_note: Callable[[str], None] = lambda note: None,
    progress: Callable[[Progress], None] = lambda step: None,
) -> Deployment:
    """Roll out to the devices and tags named, or to all. `max_latency` is in ms, `timeout` in seconds."""
    gates = Gates(min_quality, max_latency, max_slowdown)
    options = RolloutOptions(waves, max_failures, timeout)
    with TemporaryDirectory() as scratch:
        if data and data.is_dir():
            request = Request(str(model), str(data), image_mean=image_mean, image_std=image_std)
            data = Path(scratch, "samples.npz")
            for note in wait_for(PackJob(request, data), progress):
                on_note(str(note))
        elif image_mean or image_std:
            raise InputError("--image-mean and --image-std apply to a folder of images. Leave them out.")
        _check_files(model, data)
        if check:
            request = Request(str(model), str(data) if data else None)
            for note in wait_for(CheckJob(request), progress).notes:
                on_note(str(note))
        if not data:
            on_note(NO_DATA)
        with connect(connection, progress=progress) as operator, operator.home.exclusive():
            targets = select(operator.session.devices, devices, tags)
            change = plan_rollout(operator, targets, name, model, data, gates, options, profile)
            rollout = Rollout(operator, change)
            on_note(f"Rolling out {name}. 'edgeq fleet history' shows how far it is.")
            try:
                rollout.run()
            except KeyboardInterrupt:
                raise RolloutPaused from None
    return Deployment(change, rollout.outcomes)


def _check_files(model: Path, data: Path | None) -> None:
    require_file(model, MAX_FILE_BYTES)
    if format_of(model) != TFLITE:
        raise InputError(f"{model}: is not a TFLite model. Pass a .tflite file.")
    if data:
        if data.suffix.lower() not in (".npz", ".npy"):
            raise InputError(f"{data}: is no .npz or .npy file. Pass one, or a folder of images.")
        require_file(data, MAX_FILE_BYTES)
