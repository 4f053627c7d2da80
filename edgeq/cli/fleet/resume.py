from __future__ import annotations

import argparse

from edgeq.cli.fleet.options import add_connection, operating
from edgeq.cli.fleet.outcomes import describe, exit_code, print_outcomes
from edgeq.cli.output import print_json, say
from edgeq.fleet.operator.commanding import run_command
from edgeq.fleet.operator.rollout import Rollout

EXAMPLE = "edgeq fleet resume"


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    with operating(arguments) as operator, operator.home.exclusive():
        commands = [change for change in operator.journal.changes("command") if change.is_unfinished]
        finished = [(change, run_command(operator, change)) for change in commands]
        for latest in operator.journal.changes("rollout")[-1:]:
            rollout = Rollout(operator, latest)
            if latest.is_unfinished:
                rollout.run()
                finished.append((latest, rollout.outcomes))
            else:
                rollout.restore()  # in case the broker has lost what absent devices need
    if arguments.json:
        print_json({"changes": [describe(*each) for each in finished]})
    else:
        for change, outcomes in finished:
            print_outcomes(change, outcomes)
        if not finished:
            say("Nothing was interrupted. The broker holds what absent devices need.")
    return max((exit_code(*each) for each in finished), default=0)
