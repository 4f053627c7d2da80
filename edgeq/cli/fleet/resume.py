from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import resume
from edgeq.cli.fleet.options import add_connection, connection_from
from edgeq.cli.fleet.outcomes import print_outcomes
from edgeq.cli.output import print_json, progress, say, warn

EXAMPLE = "edgeq fleet resume"


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    with progress() as show:
        results = resume(connection=connection_from(arguments), on_note=warn, progress=show)
    if arguments.json:
        print_json({"changes": [result.to_json() for result in results]})
    else:
        for result in results:
            print_outcomes(result)
        if not results:
            say("Nothing was interrupted. The broker holds what absent devices need.")
    return int(not all(result.ok for result in results))
