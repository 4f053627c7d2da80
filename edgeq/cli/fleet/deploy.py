from __future__ import annotations

import argparse
from pathlib import Path

from edgeq.api.fleet.deploying import RolloutPaused, deploy
from edgeq.cli.fleet.options import add_connection, add_targets, check_targets, connection_from
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.options import add_options, add_shared, argument, keywords
from edgeq.cli.output import progress, say, warn
from edgeq.fleet.operator.deploy_options import DeployOptions
from edgeq.store.location import parse_local_name
from edgeq.units import format_bytes

EXAMPLE = "edgeq fleet deploy meter meter.tflite --data samples.npz --waves 1,10,100"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", type=argument(parse_local_name))
    parser.add_argument("model", metavar="MODEL", type=Path, help="a float .tflite or .onnx file")
    add_shared(parser, "data", "also")
    add_options(parser, DeployOptions)
    parser.add_argument(
        "--no-check", action="store_true", help="do not load the model and samples on this machine first"
    )
    add_targets(parser)
    add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    check_targets(arguments)
    try:
        with progress() as show:
            result = deploy(
                **keywords(arguments, "name", "model", "data", "also", *DeployOptions.declared()),
                connection=connection_from(arguments),
                devices=arguments.device,
                tags=arguments.tag,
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
