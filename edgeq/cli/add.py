"""edgeq add"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.card import NEEDS_SAMPLES, PRECISIONS
from edgeq.cli.options import add_image_options, argument
from edgeq.cli.output import progress, warn
from edgeq.cli.status import print_status
from edgeq.cli.store_access import add_store_options, open_agent
from edgeq.documents import one_of
from edgeq.errors import InputError
from edgeq.quantizer.request import EFFORTS
from edgeq.store.location import parse_local_name
from edgeq.store.removal import noticing_removal
from edgeq.units import parse_fraction

EXAMPLE = "edgeq add meter meter.tflite --data samples.npz"
REQUEST_OPTIONS = ("effort", "min_quality", "target_quality", "image_mean", "image_std")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", type=argument(parse_local_name))
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("--data", metavar="SAMPLES", type=Path, help=".npz, .npy or a folder; it is copied")
    parser.add_argument(
        "-p",
        "--precision",
        action="append",
        default=[],
        type=argument(one_of(*PRECISIONS)),
        help="build this now, in place of the profile's list; may be repeated",
    )
    parser.add_argument("--effort", type=argument(one_of(*EFFORTS)), help="fast, normal or best")
    for flag in ("--min-quality", "--target-quality"):
        parser.add_argument(flag, metavar="Q", type=argument(parse_fraction), help="the profile's by default")
    add_image_options(parser)
    parser.add_argument(
        "--now", action="store_true", help="build at full priority, even when hot or nearly empty"
    )
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if not arguments.data and (needy := [each for each in arguments.precision if each in NEEDS_SAMPLES]):
        raise InputError(f"{needy[0]} needs samples to calibrate on. Pass them with --data.")
    agent, name = open_agent(arguments), arguments.name
    monitor, builder = agent.monitor, agent.builder
    options = {key: value for key in REQUEST_OPTIONS if (value := getattr(arguments, key)) is not None}

    pauses = [False]

    def should_pause() -> bool:
        monitor.read_if_due()
        why = None if arguments.now else monitor.obstacle(running=True)
        if why and not pauses[0]:
            warn(f"Paused, as {why}. It goes on by itself; after Ctrl-C the daemon finishes it.")
        pauses[0] = why is not None
        return pauses[0]

    with noticing_removal(agent.store, name), progress() as show:
        limits = replace(job_limits(monitor), attended=True)
        job = JobRunner(replace(limits, low_priority=False) if arguments.now else limits, show, should_pause)
        release_id, notes = builder.stage(name, arguments.model, arguments.data, options, job, promote=True)
        if not arguments.now and (why := monitor.obstacle()):
            builder.verify_source(name, release_id, job)
            if builder.missing(agent.store.release(name, release_id)):
                notes.append(f"The ladder is left to the daemon, as {why}. To build it anyway, add --now.")
        else:
            failures = builder.complete(name, release_id, job, arguments.precision)
            notes += [
                f"{what} failed, and the daemon tries it again: {why}" for what, why in failures.items()
            ]
        agent.go_live(name, release_id)
    for note in notes:
        warn(note)
    print_status(agent.settle(), arguments.json, name)
