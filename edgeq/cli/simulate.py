"""edgeq simulate"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from edgeq.api.simulate import Simulation, simulate
from edgeq.card import MADE_UP
from edgeq.cli.options import add_store_options, argument, keywords
from edgeq.cli.output import print_json, print_table, say
from edgeq.cli.plots import svg_plot, text_plot
from edgeq.errors import InputError
from edgeq.files import require_output, write_atomically
from edgeq.policy.comparison import SimulatedComparison
from edgeq.policy.scenarios import BUILT_IN
from edgeq.policy.simulation import Outcome
from edgeq.units import format_time_of_day, parse_integer

EXAMPLE = "edgeq simulate meter --scenario hot-afternoon --plot afternoon.svg"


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
    if arguments.plot:
        if arguments.plot.suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf"):
            raise InputError(f"{arguments.plot}: the plot is SVG. Name it {arguments.plot.stem}.svg.")
        require_output(arguments.plot, Path(arguments.scenario))
    found = simulate(**keywords(arguments, "plot"))
    compared = found.comparison
    title = f"{arguments.name}, {found.scenario.name}: simulated, from the cards measured on this device"
    if any(card.quality_basis == MADE_UP for card in found.cards):
        title += f" with {MADE_UP}"
    if arguments.plot:
        write_atomically(arguments.plot, svg_plot(title, main_outcomes(compared)).encode())
    if arguments.json:
        print_json(found.to_json())
        return
    say(title)
    say("")
    for switch in compared.steered.decisions:
        say(f"{clock(found, switch.at_s)}  {switch.decision.reason}")
    say(*cut_lines(found))
    if compared.steered.cuts and found.profile.thermal_hold_celsius is not None:
        noise = found.plant.noise_celsius
        say(f"The sensor has {noise:g} °C of noise, so brief cuts begin a few degrees under the goal.")
    say("", *text_plot(main_outcomes(compared)), "")
    first = [compared.steered, compared.best_fixed, *filter(None, [compared.best_fixed_rate])]
    print_outcomes(compared, [*first, *compared.fixed])
    say(*verdicts(compared))


def clock(simulation: Simulation, at_s: float) -> str:
    day, time_of_day_s = divmod(simulation.scenario.starts_at_s + at_s, 86400)
    is_long = simulation.scenario.duration_s > 86400
    return (f"day {day + 1:.0f} " if is_long else "") + format_time_of_day(time_of_day_s)


def cut_lines(simulation: Simulation) -> list[str]:
    """A decision tells only how a cut begins. The rate then follows the readings."""
    lines, steered = [], simulation.comparison.steered
    for cut in steered.cuts:
        is_over = cut.until_s < simulation.scenario.duration_s
        end = clock(simulation, cut.until_s) if is_over else "the end"
        lines.append(
            f"From {clock(simulation, cut.from_s)} to {end} the rate is cut to {steered.mean_rate(cut):.0%} "
            f"on average. Its lowest is {cut.lowest_rate_scale:.0%}, at {clock(simulation, cut.lowest_at_s)}."
        )
    return lines


def main_outcomes(compared: SimulatedComparison) -> list[Outcome]:
    """The profile, its best rivals and the source: three at most."""
    outcomes = (compared.steered, compared.best_fixed, compared.best_fixed_rate or compared.source)
    return list({outcome.name: outcome for outcome in outcomes}.values())


def print_outcomes(compared: SimulatedComparison, outcomes: Sequence[Outcome]) -> None:
    rows = []
    for name in dict.fromkeys(outcome.name for outcome in outcomes):
        result = compared.results[name]
        is_below_target = (
            any(name == each.name for each in compared.fixed) and name not in compared.holding_target
        )
        remark = "the best fixed rung" if name == compared.best_fixed.name else ""
        rows.append(
            (
                name,
                f"{result.estimated_quality:.4f}",
                f"{result.missed_share:.1%}",
                f"{result.given_up_share:.1%}",
                f"{result.energy_wh:.1f} Wh",
                f"{result.peak_celsius:.0f} °C",
                f"{result.least_battery_percent:.0f}%",
                result.switches,
                "not shown to hold the target" if is_below_target else remark,
            )
        )
    print_table(
        ("", "est. quality", "missed", "on purpose", "energy", "peak", "least charge", "switches", ""),
        rows,
    )


def verdicts(compared: SimulatedComparison) -> list[str]:
    name, best = compared.steered.name, compared.best_fixed.name
    ours, theirs = compared.results[name], compared.results[best]
    if compared.beaten_by:
        winners = ", ".join(compared.beaten_by)
        lines = [f"The daemon gains nothing here: {winners} does as well in energy and missed frames."]
    else:
        lines = [
            f"Against {best}, {name} takes {ours.energy_wh / (theirs.energy_wh or 1):.0%} of the energy, "
            f"and misses {ours.missed_share:.1%} of the frames against {theirs.missed_share:.1%}."
        ]
    if compared.goal_met is not None:
        ours_does, theirs_does = (
            "meets" if met else "misses" for met in (compared.goal_met, compared.best_fixed_meets_goal)
        )
        lines.insert(0, f"The profile {ours_does} its goal, and {best} {theirs_does} it.")
    if slowed := compared.best_fixed_rate:
        lines.append(
            f"The best fixed rate that meets it, {slowed.name}, answers "
            f"{1 - compared.results[slowed.name].missed_share:.1%} of the frames; "
            f"{name} answers {1 - ours.missed_share:.1%}."
        )
    return lines + [f"{key}: {why}" for key, why in compared.steered.unmet.items()]
