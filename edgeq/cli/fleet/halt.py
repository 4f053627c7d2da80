from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import halt
from edgeq.cli.fleet.options import add_rollout, fleet_keywords
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.output import say, with_progress

EXAMPLE = "edgeq fleet halt"
configure = add_rollout


def run(arguments: argparse.Namespace) -> None:
    result = with_progress(halt, **fleet_keywords(arguments))
    if result.rollout or arguments.json:
        report(result, arguments.json)
    else:
        say("Halted. The deploy was still preparing, and will send nothing.")
