from __future__ import annotations

import argparse
from pathlib import Path

from edgeq.api.fleet.deploying import deploy
from edgeq.cli.fleet.options import add_connection, add_targets, fleet_keywords
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.options import add_options, add_shared
from edgeq.cli.output import say, warn, with_progress
from edgeq.fleet.operator.changes import SENT
from edgeq.fleet.operator.deploy_options import DeployOptions
from edgeq.fleet.operator.rollout_plan import wave_sizes
from edgeq.fleet.orders import GIVEN_UP, PASSED, RUNNING
from edgeq.units import format_bytes

EXAMPLE = "edgeq fleet deploy meter meter.tflite --data samples.npz --waves 1,10,100"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("model", metavar="MODEL", type=Path, help="a float .tflite or .onnx file")
    add_shared(parser, "data", "also")
    add_options(parser, DeployOptions)
    parser.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="do not load the model and samples on this machine first",
    )
    add_targets(parser)
    add_connection(parser)


def _say_what_follows(statuses: set[str], name: str) -> None:
    if SENT in statuses:
        say("Devices marked 'sent' take it when they return.")
    if statuses & {"fetching", "building", *PASSED}:
        say("Devices that ran out of time go on, and take it if it passes their gates.")
    if statuses & set(GIVEN_UP) and not statuses & set(RUNNING):
        say(f"No device runs it, yet it stays desired. 'edgeq fleet send rollback {name}' withdraws it.")


def run(arguments: argparse.Namespace) -> int:
    result = with_progress(deploy, **fleet_keywords(arguments), on_note=warn)
    code = report(result, arguments.json)
    if arguments.dry_run and not arguments.json and (plan := result.rollout):
        waves = ", then ".join(f"{size:,}" for size in wave_sizes(plan) if size)
        say(f"Nothing was sent. {format_bytes(plan.size_bytes)} would go to {waves} of the online devices.")
    elif not arguments.json and result.change.status == "done":
        _say_what_follows({outcome.status for outcome in result.outcomes.values()}, arguments.name)
    return code
