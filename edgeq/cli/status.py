"""edgeq status"""

from __future__ import annotations

import argparse

from edgeq.agent.status import Document, unknown_model_note
from edgeq.api.device import Status, status
from edgeq.api.tables import card_table
from edgeq.card import Card
from edgeq.cli.options import add_store_options, keywords
from edgeq.cli.output import print_json, print_table, say, warn

EXAMPLE = "edgeq status --json"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="only this model")
    add_store_options(parser)


def run(arguments: argparse.Namespace) -> None:
    print_result(status(**keywords(arguments)), arguments.json)


def print_result(found: Status, as_json: bool) -> None:
    warn(*found.notes)
    print_status(found.to_json(), as_json)


def _usage_lines(model: Document) -> list[str]:
    lines = []
    if model.get("rate_hz") and model["latency_ms"]:
        count = model.get("applications", 1)
        who = "The application sees" if count == 1 else f"{count} applications see"
        lines.append(f"{who} {model['latency_ms']:.3g} ms, {model['rate_hz']:.3g} times a second.")
    if errors := model.get("errors"):
        lately = "" if model["latency_ms"] else ", and none has been answered lately"
        lines.append(f"{errors:,} of the applications' calls failed{lately}.")
    if saved := model["savings"]:
        parts = [f"{saved['cpu_saved_share'] or 0:.0%} of the CPU time"]
        if saved["energy_saved_share"] is not None:
            parts.append(f"{saved['energy_saved_share']:.0%} of the energy")
        reused = f", {saved['reused_share']:.0%} of them reused" if saved["reused"] else ""
        loss = " Below zero is a loss; see 'edgeq savings'." if (saved["cpu_saved_share"] or 0) < 0 else ""
        lines.append(
            f"Saved against the source: {' and '.join(parts)}, over {saved['calls']:,} calls{reused}.{loss}"
        )
    return lines


def _check_lines(model: Document) -> list[str]:
    lines = [finding["message"] for finding in model["wrong"]]
    if lines:
        lines.append(
            "To mend it, add the model again with samples like those inputs. 'keep_inputs' collects them."
        )
    limit = model["check_limit"] and model["check_limit"]["message"]
    return lines + ([limit] if limit and limit != model["reason"] else [])


def print_status(status: Document, as_json: bool) -> None:
    if as_json:
        print_json(status)
        return
    models = status["models"]
    for name, model in models.items():
        say(f"{name}: {model['reason']}")
        say(f"  {model['path']}")
        for line in (*_usage_lines(model), *_check_lines(model)):
            say(f"  {line}")
        cards = [Card.from_json(card) for card in model["variants"]]
        if not any(card.samples for card in cards):  # a found model, on which nothing is measured yet
            say("")
            continue
        print_table(*card_table(cards, model["active"]))
        if beaten := [card.name for card in cards if card.name not in model["ladder"]]:
            say(f"Off the ladder, for gaining nothing on the source or on another rung: {', '.join(beaten)}.")
        if doubts := sorted({card.doubt for card in cards if card.doubt}):
            say(f"Timed while the device was {' and '.join(doubts)}; the daemon takes them again.")
        if any(card.metric is None for card in cards):
            say("Judged by an earlier edgeq's measure, not by its task's; the daemon judges them again.")
        for precision, reason in model["refused"].items():
            say(f"No {precision}: {reason}")
        for what, reason in model["failed"].items():
            say(f"{what} failed: {reason}")
        say("")
    unapplied = [name for name, model in models.items() if model["unapplied"]]  # its reason has told
    notes = [f"{name}: {problem}" for name, problem in status["problems"].items() if name not in unapplied]
    notes += [f"{name}: a new model is staged and not live yet." for name in status["staged"]]
    if not models and not notes:
        notes.append(
            f"No models in {status['state_dir']}. Run a program with 'edgeq exec', or use 'edgeq add'."
        )
    notes += [f"The back end '{name}' is set aside: {why}" for name, why in status["set_aside"].items()]
    notes += [unknown_model_note(name, hint) for name, hint in status["unknown_models"].items()]
    notes += [f"Cannot {goal['text']}. {goal['unmet']}" for goal in status["goals"] if goal["unmet"]]
    if why := status["rejected_reload"]:
        notes.append(f"The last reload was rejected, so the daemon keeps its old settings. {why}")
    if why := status.get("building_deferred"):
        notes.append(f"Building waits, as {why}.")
    if problem := status.get("broker_problem"):
        notes.append(f"Not reporting: {problem}")
    if problem := status["disk_problem"]:
        fix = "Free some space" if problem == "full" else "Check the card, and mount it for writing"
        notes.append(f"The store's disk is {problem}, so nothing can be built. {fix}.")
    if status["daemon"] and "profile" not in status:
        notes.append("The daemon runs, but has no socket on this disk. Its log tells its decisions.")
    elif status["daemon"]:
        job = f", and is busy with: {status['job']}" if status.get("job") else ""
        notes.append(f"The daemon runs with the profile '{status['profile']}'{job}.")
    else:
        notes.append("No daemon is running; 'edgeq run' starts it.")
    say(*notes)
