from __future__ import annotations

import argparse

from edgeq.api.fleet.enrolling import forget
from edgeq.cli.fleet.options import add_connection, fleet_keywords
from edgeq.cli.output import say

EXAMPLE = "edgeq fleet forget pi-7"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="DEVICE")
    parser.add_argument("--keep-login", action="store_true", help="do not revoke its password")
    add_connection(parser, json=False)


def run(arguments: argparse.Namespace) -> None:
    name = arguments.name
    if forget(**fleet_keywords(arguments)):
        say(f"Forgot {name}, and took its login out of the broker's passwords.")
        say("The login works until the broker reads them again: send it SIGHUP, or restart it.")
    else:
        say(f"Forgot {name}. It is listed again if it reports; to stop that, revoke its login.")
