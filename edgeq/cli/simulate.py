"""edgeq simulate"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from edgeq.agent.config_loader import load_config
from edgeq.agent.monitor import Monitor
from edgeq.card import MADE_UP
from edgeq.cli.options import argument, device_keywords
from edgeq.cli.output import print_json, print_table, say
from edgeq.cli.plots import svg_plot, text_plot
from edgeq.cli.store_access import add_store_options
from edgeq.errors import InputError
from edgeq.files import require_output, write_atomically
from edgeq.policy.ladder import footprint_bytes
from edgeq.policy.scenarios import BUILT_IN, load_scenario
from edgeq.policy.simulation import Outcome, Plant, beats, simulate, source_card
from edgeq.store.store import Store
from edgeq.units import parse_integer

EXAMPLE = "edgeq simulate meter --scenario hot-afternoon --plot afternoon.svg"
PLOTTED = ("always float", "always int8")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--scenario",
        metavar="S",
        default="day",
        help=f"{', '.join(BUILT_IN)}, a YAML file, or a trace from 'probe --watch --json'",
    )
    parser.add_argument("--plot", metavar="FILE.svg", type=Path, help="also draw it to a file")
    parser.add_argument("--seed", type=argument(parse_integer), default=0, help="of the sensors' noise")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    config, plant = load_config(**device_keywords(arguments)), Plant()
    if arguments.plot:
        if arguments.plot.suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf"):
            raise InputError(f"{arguments.plot}: the plot is SVG. Name it {arguments.plot.stem}.svg.")
        require_output(arguments.plot, Path(arguments.scenario))
    cards = Store(config.state_dir).live(arguments.name)[1].cards
    profile = Monitor(config).profile_of(arguments.name)
    scenario = load_scenario(
        arguments.scenario, footprint_bytes(source_card(cards)), plant.float_warming_celsius
    )
    steered, *fixed = (
        simulate(cards, profile, scenario, plant, arguments.seed, card) for card in (None, *cards)
    )
    summary = steered.summary()
    winners = [outcome.name for outcome in fixed if beats(outcome.summary(), summary)]
    plotted = [steered, *(outcome for outcome in fixed if outcome.name in PLOTTED)]
    title = f"{arguments.name}, {scenario.name}: simulated, from the cards measured on this device"
    if any(card.quality_basis == MADE_UP for card in cards):
        title += f" with {MADE_UP}"
    if arguments.plot:
        write_atomically(arguments.plot, svg_plot(title, plotted).encode())
    if arguments.json:
        decisions = [
            {"at_s": switch.at_s, "active": switch.decision.card.name, "reason": switch.decision.reason}
            for switch in steered.decisions
        ]
        results = {outcome.name: outcome.summary() for outcome in (steered, *fixed)}
        print_json(
            {"scenario": scenario.name, "profile": profile.name, "plant": asdict(plant)}
            | {"decisions": decisions, "results": results, "beaten_by": winners}
        )
        return
    say(title)
    say()
    for switch in steered.decisions:
        say(f"{clock(switch.at_s)}  {switch.decision.reason}")
    for line in ("", *text_plot(plotted), ""):
        say(line)
    print_outcomes([steered, *fixed])
    verdict = f"Beaten by {', '.join(winners)}" if winners else "Beaten by no fixed rung"
    say(f"{verdict} on quality, missed deadlines and energy together.")


def clock(seconds: float) -> str:
    return f"{seconds // 3600:02.0f}:{seconds % 3600 // 60:02.0f}"


def print_outcomes(outcomes: Sequence[Outcome]) -> None:
    columns = {
        "quality": ("quality", "{:.4f}"),
        "divergence": ("divergence", "{:.2g}"),
        "missed": ("missed_share", "{:.1%}"),
        "energy": ("energy_wh", "{:.1f} Wh"),
        "peak": ("peak_celsius", "{:.0f} °C"),
        "switches": ("switches", "{}"),
    }
    summaries = ((outcome.name, outcome.summary()) for outcome in outcomes)
    rows = [
        (name, *(form.format(summary[key]) for key, form in columns.values())) for name, summary in summaries
    ]
    print_table(("", *columns), rows)
