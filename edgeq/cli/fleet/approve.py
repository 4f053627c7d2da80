from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import approve
from edgeq.cli.fleet.options import add_connection, add_rollout_id, connection_from
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.output import progress

EXAMPLE = "edgeq fleet approve"


def configure(parser: argparse.ArgumentParser) -> None:
    add_rollout_id(parser)
    add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    with progress() as show:
        result = approve(arguments.id, connection=connection_from(arguments), progress=show)
    return report(result, arguments.json)
