from __future__ import annotations

import argparse

from edgeq.cli.fleet.options import add_connection, connection_from
from edgeq.cli.options import argument
from edgeq.cli.output import say
from edgeq.errors import InputError
from edgeq.fleet.operator.devices import REPORTS
from edgeq.fleet.operator.session import Message, Session
from edgeq.fleet.wire import parse_name

EXAMPLE = "edgeq fleet forget pi-7"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="DEVICE", type=argument(parse_name))
    add_connection(parser, json=False)


def run(arguments: argparse.Namespace) -> None:
    name = arguments.device
    with Session(connection_from(arguments).settings(), only=name) as session:
        if name not in session.devices:
            raise InputError(f"No device is called '{name}' in '{session.fleet}'. See 'edgeq fleet list'.")
        session.deliver(Message(session.topic(name, kind), b"", True) for kind in (*REPORTS, "desired"))
    say(
        f"Forgot {name}. It is listed again if it reports; to stop that, remove its password from the broker."
    )
