from __future__ import annotations

import argparse
from pathlib import Path

from edgeq.api.fleet.deploying import RolloutPaused, deploy
from edgeq.cli.fleet.options import add_connection, add_targets, check_targets, connection_from
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.options import argument, keywords, positive
from edgeq.cli.output import progress, say, warn
from edgeq.cli.sample_options import add_sample_options
from edgeq.errors import InputError
from edgeq.fleet.operator.rollout_plan import RolloutOptions
from edgeq.fleet.orders import Gates, Probation
from edgeq.store.location import parse_local_name
from edgeq.units import format_bytes, parse_fraction, parse_milliseconds, parse_quantity, parse_seconds

EXAMPLE = "edgeq fleet deploy meter meter.tflite --data samples.npz --waves 1,10,100"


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
    add("model", metavar="MODEL", type=Path, help="a float .tflite or .onnx file")
    add_sample_options(parser)
    add(
        "--also",
        metavar="MODEL",
        type=Path,
        action="append",
        default=[],
        help="a smaller model with the same ports, as more rungs",
    )
    add("--label", metavar="TEXT", help="what 'list' calls this release (default: the file's name)")
    add(
        "--waves",
        type=argument(_parse_waves),
        default=RolloutOptions.waves,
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
        "--probation",
        metavar="TIME",
        type=argument(lambda text: 0.0 if text.lower() == "off" else parse_seconds(text)),
        default=Probation.seconds,
        help="how long each device watches its application after the switch, or 'off' (default: 1 min)",
    )
    add(
        "--max-errors",
        metavar="SHARE",
        type=argument(parse_fraction),
        default=Probation.max_errors,
        help="of the application's calls in that time, beyond those that failed before (default: 5%%)",
    )
    add(
        "--max-failures",
        metavar="SHARE",
        type=argument(parse_fraction),
        default=RolloutOptions.max_failures,
        help="halt when more of the devices reached so far fail (default: 5%%)",
    )
    add(
        "--timeout",
        type=positive(parse_seconds),
        default=RolloutOptions.timeout_s,
        help="for each wave; a device that is not done by then has failed (default: 30 min)",
    )
    add("--profile", metavar="NAME|FILE", help="set it once every wave has passed")
    add("--pause", action="store_true", help="stop after each wave, until 'edgeq fleet approve'")
    add("--dry-run", action="store_true", help="check the files and show the waves; send nothing")
    add("--no-check", action="store_true", help="do not load the model and samples on this machine first")
    add_targets(parser)
    add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    check_targets(arguments)
    try:
        with progress() as show:
            result = deploy(
                arguments.name,
                arguments.model,
                connection=connection_from(arguments),
                data=arguments.data and Path(arguments.data),
                image_mean=arguments.image_mean,
                image_std=arguments.image_std,
                **keywords(arguments, "also", "label", "resize", "channels", "sample_rate", "task"),
                **keywords(arguments, "probation", "max_errors", "pause", "dry_run"),
                devices=arguments.device,
                tags=arguments.tag,
                waves=arguments.waves,
                min_quality=arguments.min_quality,
                max_latency=arguments.max_latency,
                max_slowdown=arguments.max_slowdown,
                max_failures=arguments.max_failures,
                timeout=arguments.timeout,
                profile=arguments.profile,
                check=not arguments.no_check,
                on_note=warn,
                progress=show,
            )
    except RolloutPaused:
        warn("edgeq: the rollout is interrupted. Run 'edgeq fleet resume' or 'edgeq fleet halt'.")
        return 130
    code = report(result, arguments.json)
    if arguments.dry_run and not arguments.json:
        plan = result.to_json()
        waves = ", then ".join(f"{size:,}" for size in plan["waves"] if size)
        say(f"Nothing was sent. {format_bytes(plan['bytes'])} would go to {waves} of the online devices.")
    elif not arguments.json and code == 0 and any(o["status"] == "sent" for o in result.outcomes.values()):
        say("Devices marked 'sent' take it when they return.")
    return code
