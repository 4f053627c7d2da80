from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import resume
from edgeq.cli.fleet.options import add_connection, fleet_keywords
from edgeq.cli.fleet.outcomes import print_outcomes
from edgeq.cli.output import print_json, say, warn, with_progress

EXAMPLE = "edgeq fleet resume"
configure = add_connection


def run(arguments: argparse.Namespace) -> int:
    results = with_progress(resume, **fleet_keywords(arguments), on_note=warn)
    if arguments.json:
        print_json({"changes": [result.to_json() for result in results]})
    else:
        for result in results:
            print_outcomes(result)
        if not results:
            say("Nothing was interrupted. The broker holds what absent devices need.")
    return int(not all(result.ok for result in results))
