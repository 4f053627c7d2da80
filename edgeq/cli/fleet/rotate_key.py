from __future__ import annotations

import argparse

from edgeq.api.fleet.steering import rotate_key
from edgeq.cli.fleet.options import add_connection, fleet_keywords
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.fleet.send import add_timeout
from edgeq.cli.output import say, with_progress
from edgeq.fleet.operator.home import Home

EXAMPLE = "edgeq fleet rotate-key"


def configure(parser: argparse.ArgumentParser) -> None:
    add_timeout(parser)
    add_connection(parser)


def run(arguments: argparse.Namespace) -> None:
    result = with_progress(rotate_key, **fleet_keywords(arguments))
    report(result, arguments.json)
    if not arguments.json:
        say(f"The key is now {result.change.key}. Back up {Home(arguments.home).key_file}.")
        say("Other devices change over with the next order that they get.")
