from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import approve
from edgeq.cli.fleet.options import add_rollout, fleet_keywords
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.output import with_progress

EXAMPLE = "edgeq fleet approve"
configure = add_rollout


def run(arguments: argparse.Namespace) -> int:
    return report(with_progress(approve, **fleet_keywords(arguments)), arguments.json)
