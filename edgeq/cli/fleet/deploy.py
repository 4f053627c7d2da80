from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeq.cli.fleet.options import add_connection, add_targets, operating, targets
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.options import add_image_options, argument, positive
from edgeq.cli.output import say, warn
from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.fleet.operator.rollout import Pace, Rollout, plan_rollout
from edgeq.fleet.orders import Gates
from edgeq.formats.detect import TFLITE, format_of
from edgeq.quantizer.request import CHECK_JOB, Request
from edgeq.runtime.child import Limits, run_job
from edgeq.store.location import parse_local_name
from edgeq.units import parse_fraction, parse_milliseconds, parse_quantity, parse_seconds

EXAMPLE = "edgeq fleet deploy meter meter.tflite --data samples.npz --waves 1,10,100"
PACK_JOB = "edgeq.fleet.operator.packing_job:pack"
MAX_FILE_BYTES = 2_000_000_000


def _parse_waves(text: str) -> tuple[float, ...]:
    waves = tuple(parse_quantity(part, {"": 1.0, "%": 1.0}, "1,10,100") for part in text.split(","))
    if waves[0] <= 0 or waves[-1] != 100 or list(waves) != sorted(set(waves)):
        raise InputError(f"'{text[:40]}' must be percentages that rise to 100. Write it like 1,10,100.")
    return waves


def _parse_slowdown(text: str) -> float | None:
    if text.lower() == "off":
        return None
    if (factor := parse_quantity(text, {"": 1.0, "x": 1.0}, "1.5 or off")) <= 0:
        raise InputError(f"'{text}' is not above zero. Write it like 1.5 or off.")
    return factor


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", type=argument(parse_local_name))
    add("model", metavar="MODEL", type=Path, help="a float .tflite file")
    add("--data", metavar="SAMPLES", type=Path, help=".npz, .npy or a folder, to calibrate and verify on")
    add_image_options(parser)
    add(
        "--waves",
        type=argument(_parse_waves),
        default=Pace.waves,
        help="the percentage of devices reached after each wave (default: 1,10,100)",
    )
    add(
        "--min-quality",
        metavar="Q",
        type=argument(parse_fraction),
        default=Gates.min_quality,
        help="what the quantized model must keep on each device (default: %(default)s)",
    )
    add("--max-latency", metavar="MS", type=argument(parse_milliseconds), help="the most it may take")
    add(
        "--max-slowdown",
        metavar="TIMES",
        type=argument(_parse_slowdown),
        default=Gates.max_slowdown,
        help="how much slower than the live model it may be, or 'off' (default: 2)",
    )
    add(
        "--max-failures",
        metavar="SHARE",
        type=argument(parse_fraction),
        default=Pace.max_failures,
        help="halt when more of the devices reached so far fail (default: 5%%)",
    )
    add(
        "--timeout",
        type=positive(parse_seconds),
        default=Pace.timeout_s,
        help="for each wave; a device that is not done by then has failed (default: 30 min)",
    )
    add(
        "--profile",
        metavar="NAME",
        type=argument(lambda text: parse_local_name(text, "name a profile")),
        help="set it once every wave has passed",
    )
    add("--no-check", action="store_true", help="do not load the model and samples on this machine first")
    add_targets(parser)
    add_connection(parser)


def _check_files(model: Path, data: Path | None) -> None:
    require_file(model, MAX_FILE_BYTES)
    if format_of(model) != TFLITE:
        raise InputError(f"{model}: is not a TFLite model. Pass a .tflite file.")
    if data:
        if data.suffix.lower() not in (".npz", ".npy"):
            raise InputError(f"{data}: is no .npz or .npy file. Pass one, or a folder of images.")
        require_file(data, MAX_FILE_BYTES)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.data and arguments.data.is_dir()):
        if arguments.image_mean or arguments.image_std:
            raise InputError("--image-mean and --image-std apply to a folder of images. Leave them out.")
        return _deploy(arguments)
    pixels = {"image_mean": arguments.image_mean, "image_std": arguments.image_std}
    request = asdict(Request(str(arguments.model), str(arguments.data), **pixels))
    with TemporaryDirectory() as scratch:
        arguments.data = Path(scratch, "samples.npz")
        order = {"request": request, "output": str(arguments.data)}
        for note in run_job(PACK_JOB, order, Limits(low_priority=False)):
            warn(note)
        return _deploy(arguments)


def _deploy(arguments: argparse.Namespace) -> int:
    _check_files(arguments.model, arguments.data)
    if not arguments.no_check:
        request = Request(str(arguments.model), str(arguments.data) if arguments.data else None)
        for note in run_job(CHECK_JOB, {"request": asdict(request)}, Limits(low_priority=False))["notes"]:
            warn(note)
    if not arguments.data:
        warn("Warning: with no --data, each device judges quality on made-up inputs, which proves little.")
    gates = Gates(arguments.min_quality, arguments.max_latency, arguments.max_slowdown)
    pace = Pace(arguments.waves, arguments.max_failures, arguments.timeout)
    with operating(arguments) as operator, operator.home.exclusive():
        release = (arguments.name, arguments.model, arguments.data, gates, pace, arguments.profile)
        change = plan_rollout(operator, targets(operator, arguments), *release)
        rollout = Rollout(operator, change)
        warn(f"Rolling out {arguments.name}. 'edgeq fleet history' shows how far it is.")
        try:
            rollout.run()
        except KeyboardInterrupt:
            warn("edgeq: the rollout is paused. Run 'edgeq fleet resume' or 'edgeq fleet halt'.")
            return 130
    code = report(change, rollout.outcomes, arguments.json)
    if not arguments.json and code == 0 and any(o["status"] == "sent" for o in rollout.outcomes.values()):
        say("Devices marked 'sent' take it when they return.")
    return code
