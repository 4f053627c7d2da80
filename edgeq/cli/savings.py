"""edgeq savings"""

from __future__ import annotations

import argparse
import time

from edgeq.agent.status import Document
from edgeq.api.savings import savings
from edgeq.api.tables import figure
from edgeq.cli.options import add_store_options, keywords
from edgeq.cli.output import print_json, print_table, say

EXAMPLE = "edgeq savings meter"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="only this model")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    found = savings(**keywords(arguments))
    if arguments.json:
        print_json(found.to_json())
        return
    rows = [_cells(name, model) for name, model in found.models.items() if model["calls"]]
    if rows:
        headings = [key for key in rows[0] if any(row[key] for row in rows)]
        print_table(headings, [[row[key] for key in headings] for row in rows])
        say("The source's figures are estimates for the same calls, from the cards measured on this device.")
        if any((model["cpu_saved_share"] or 0) < 0 for model in found.models.values()):
            say(
                "A share below zero is a loss: the rung, or comparing inputs for reuse, cost more than the "
                "source would have. For a very fast model, try reuse=False."
            )
        if "energy" not in headings:
            say("Energy is not shown, since no meter measured the rungs.")
    for name in (name for name, model in found.models.items() if not model["calls"]):
        say(f"{name}: no calls are counted yet.")
    if not found.models:
        say("No models. Add one with 'edgeq add NAME MODEL'.")
    elif not found.daemon:
        say("Calls are counted only while the daemon runs; 'edgeq run' starts it.")


def _cells(name: str, model: Document) -> dict[str, str | None]:
    return {
        "model": name,
        "since": time.strftime("%Y-%m-%d %H:%M", time.localtime(model["since"])),
        "calls": figure(model["calls"], "{:,}"),
        "reused": figure(model["reused_share"], "{:.0%}"),
        "CPU time": figure(model["cpu_s"], "{:,.2f} s"),
        "source's CPU time": figure(model["source_cpu_s"], "{:,.2f} s"),
        "CPU saved": figure(model["cpu_saved_share"], "{:.0%}"),
        "energy": figure(model["energy_j"], "{:,.1f} J"),
        "source's energy": figure(model["source_energy_j"], "{:,.1f} J"),
        "energy saved": figure(model["energy_saved_share"], "{:.0%}"),
    }
