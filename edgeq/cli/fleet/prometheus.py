from __future__ import annotations

import argparse
import math
import sys
from contextlib import suppress

from prometheus_client import generate_latest, start_http_server

from edgeq.api.fleet.viewing import watching
from edgeq.cli.fleet.options import add_connection, fleet_keywords
from edgeq.cli.options import argument
from edgeq.cli.output import warn
from edgeq.errors import EdgeqError
from edgeq.fleet.operator.prometheus import fleet_registry
from edgeq.units import parse_address

EXAMPLE = "edgeq fleet prometheus --listen 9477 --broker mqtt://localhost:1883"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        metavar="[HOST:]PORT",
        type=argument(parse_address),
        help="serve them, on loopback unless a host is named; otherwise print them once",
    )
    add_connection(parser, json=False)


def run(arguments: argparse.Namespace) -> None:
    with watching(fleet_keywords(arguments)["connection"]) as session:
        registry = fleet_registry(session.fleet, session.devices)
        if not arguments.listen:
            sys.stdout.write(generate_latest(registry).decode())
            return
        host, port = arguments.listen
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise EdgeqError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another.") from None
        warn(f"Serving http://{host}:{server.server_port}/metrics")
        with suppress(KeyboardInterrupt):
            session.loop.run_for(math.inf)
