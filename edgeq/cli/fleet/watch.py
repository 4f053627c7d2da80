from __future__ import annotations

import argparse
import heapq
import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from edgeq.api.fleet.viewing import tagged, watching
from edgeq.cli.fleet.listing import headcount, table_lines
from edgeq.cli.fleet.options import add_connection, add_names, fleet_keywords
from edgeq.cli.fleet.outcomes import counts_text
from edgeq.cli.options import positive
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.session import BrokerSession
from edgeq.terminal import printable
from edgeq.units import parse_seconds

EXAMPLE = "edgeq fleet watch --sort battery --broker mqtt://localhost:1883"
LINES_ABOVE_ROWS = 5

# The device most in need comes first.
ORDERS: dict[str, Callable[[Device], Any]] = {
    "heat": lambda device: math.inf if device.celsius is None else -device.celsius,
    "battery": lambda device: math.inf if device.battery_percent is None else device.battery_percent,
    "latency": lambda device: -max((model.latency_ms or 0 for model in device.models.values()), default=0),
    "name": lambda device: device.id,
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection(parser, json=False)
    add_names(parser, "--tag", "TAG", "only the devices with this tag")
    parser.add_argument(
        "--sort", choices=ORDERS, default="heat", help="what fills the screen first (default: heat)"
    )
    parser.add_argument(
        "--interval", type=positive(parse_seconds), default=1.0, help="between frames (default: 1s)"
    )


def frame(session: BrokerSession, tags: list[str], order: str, height: int) -> str:
    """Totals for the whole fleet, and rows for as many devices as fit."""
    devices = tagged(session.devices.values(), tags)
    rungs = Counter(f"{name} {model.active}" for d in devices if d.online for name, model in d.models.items())
    room = max(1, height - LINES_ABOVE_ROWS)
    shown = heapq.nsmallest(
        room, devices, key=lambda device: (not device.online, ORDERS[order](device), device.id)
    )
    heading = session.link.problem or f"{headcount(session.fleet, devices)} First {len(shown)} by {order}."
    return "\n".join(
        [printable(heading), printable(counts_text(dict(rungs.most_common(6)))), "", *table_lines(shown)]
    )


def run(arguments: argparse.Namespace) -> None:
    console = Console()
    with (
        watching(fleet_keywords(arguments)["connection"]) as session,
        Live(console=console, auto_refresh=False, screen=console.is_terminal, redirect_stdout=False) as live,
        suppress(KeyboardInterrupt),
    ):
        session.link.quiet = True  # the heading shows it
        last = None
        while True:
            text = frame(session, arguments.tags or [], arguments.sort, console.height)
            if console.is_terminal:
                live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)
            elif text != last:
                print(text, end="\n\n", flush=True)
            last = text
            session.loop.run_for(arguments.interval)
