from __future__ import annotations

import argparse

from edgeq.cli.fleet.options import add_connection, operating
from edgeq.cli.fleet.outcomes import report
from edgeq.errors import InputError
from edgeq.fleet.operator.rollout import Rollout, unfinished_rollout

EXAMPLE = "edgeq fleet halt"


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)


def run(arguments: argparse.Namespace) -> None:
    with operating(arguments) as operator, operator.home.exclusive():
        change = unfinished_rollout(operator)
        if change is None:
            raise InputError(
                "No rollout is unfinished. Undo a finished one with 'edgeq fleet send rollback'."
            )
        rollout = Rollout(operator, change)
        if change.status == "running":
            rollout.halt("The operator took it back.")
        rollout.run()
    report(change, rollout.outcomes, arguments.json)
