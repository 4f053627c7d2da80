"""edgeq demo"""

from __future__ import annotations

import argparse
import json
from itertools import groupby

from edgeq.agent.status import Document
from edgeq.api.demo import NAME, BeforeAndAfter, demo, metrics_at
from edgeq.api.simulate import Simulation
from edgeq.api.tables import card_table
from edgeq.card import FLOAT
from edgeq.cli.options import add_shared, keywords
from edgeq.cli.output import print_json, print_table, say, warn, with_progress
from edgeq.cli.simulate import clock, cut_lines, print_outcomes, verdicts

EXAMPLE = "edgeq demo"


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "json", "profile", "state-dir", "sysroot")


def run(arguments: argparse.Namespace) -> None:
    if not arguments.json:
        say(
            "A small program reads a meter's digits from drawn frames, and knows nothing of edgeq.",
            "It runs once under 'edgeq exec', and 'edgeq build' then makes these versions of its model:",
        )
    shown = with_progress(demo, **keywords(arguments))
    for precision, reason in shown.refused.items():
        warn(f"No {precision}: {reason}")
    if arguments.json:
        print_json(shown.to_json())
        return
    say("")
    print_table(*card_table(shown.cards))
    say("")
    say("A simulated night with more work than the battery holds, and the goal 'battery.last_until: 06:30'.")
    say("Under each decision are the metrics that the device would send:")
    _print_simulation(shown.night)
    say("A simulated day with lighter work (cool, hot, low battery, low memory):")
    _print_simulation(shown.day)
    _print_saving(shown.program)


def _print_saving(program: BeforeAndAfter) -> None:
    say(f"Measured here, on {program.frames:,} other frames, in which a digit changes at every tenth:")
    rows = [
        ("python read_meter.py", f"{program.cpu_s_alone:.2f} s"),
        ("edgeq exec --reuse -- python read_meter.py", f"{program.cpu_s:.2f} s"),
    ]
    print_table(("command", "CPU time"), rows)
    share = 1 - program.cpu_s / program.cpu_s_alone
    model = (
        "its own model, as no other is clearly cheaper on this CPU" if program.rung == FLOAT else program.rung
    )
    say(
        f"Frames that had not changed got the last answer. The others ran on {model}.",
        f"{'Saved' if share > 0 else 'Lost'} {abs(share):.0%} of the CPU time, "
        f"and read {program.same_digits:,} of {program.digits:,} digits the same.",
    )


def _print_simulation(simulation: Simulation) -> None:
    compared = simulation.comparison
    for _, (switch, *_) in groupby(compared.steered.decisions, lambda each: each.decision.reason):
        say(f"{clock(simulation, switch.at_s)}  {switch.decision.reason}")
        say(f"       {json.dumps(_digest(metrics_at(switch)))}")
    say(*cut_lines(simulation), "")
    rivals = (compared.source, compared.int8, compared.best_fixed, compared.best_fixed_rate)
    print_outcomes(compared, [compared.steered, *filter(None, rivals)])
    say(*verdicts(compared), "")


def _digest(metrics: Document) -> Document:
    """The few fields that fit on a line; --json has them all."""
    readings, model = metrics["snapshot"], metrics["models"][NAME]
    return {
        "active": model["active"],
        "rate_scale": model["rate_scale"],
        "celsius": readings["thermal"]["celsius"],
        "battery": readings["battery"]["percent"],
        "charging": readings["battery"]["charging"],
        "available_bytes": readings["memory"]["available_bytes"],
    }
