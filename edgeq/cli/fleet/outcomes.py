"""A change and its devices' outcomes, for a person or as JSON."""

from __future__ import annotations

from edgeq.api.fleet.connection import Result
from edgeq.api.tables import milliseconds
from edgeq.card import MADE_UP, quality_text
from edgeq.cli.output import print_json, print_table, say
from edgeq.fleet.actions import Document
from edgeq.fleet.operator.journal import Change
from edgeq.fleet.operator.tracking import tally

MAX_ROWS = 30
WELL = ("done", "live", "not sent")


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _quality(change: Change, outcome: Document) -> str | None:
    if outcome.get("quality") is None:
        return None
    # An earlier edgeq reports no basis.
    assumed = None if change.plan["release"].get("data") else MADE_UP
    return quality_text(outcome["quality"], outcome.get("quality_basis") or assumed)


def print_outcomes(result: Result, limit: int | None = MAX_ROWS) -> None:
    change, outcomes = result.change, result.outcomes
    ranked = sorted(outcomes.items(), key=lambda item: (item[1]["status"] in WELL, item[0]))
    if change.status == "dry run":  # the first wave matters most, and a long table is cut
        ranked.sort(key=lambda item: item[1].get("wave", 0))
    ranked = ranked[:limit]
    if change.kind == "rollout":
        rows = [
            (
                *(name, outcome.get("wave"), outcome["status"], _quality(change, outcome)),
                *(milliseconds(outcome.get("latency_ms")), outcome.get("message", "")),
            )
            for name, outcome in ranked
        ]
        print_table(("device", "wave", "outcome", "gated quality", "p50 ms", ""), rows)
    else:
        print_table(
            ("device", "outcome", ""), [(name, o["status"], o.get("message", "")) for name, o in ranked]
        )
    if len(ranked) < len(outcomes):
        where = "add --json" if change.status == "dry run" else f"edgeq fleet history {change.id}"
        say(f"... and {len(outcomes) - len(ranked)} more: {where}")
    say(f"{change.summary} ({change.id}): {counts_text(tally(outcomes))}.")
    if "reason" in change.plan:
        say(f"Halted. {change.plan['reason']}")
    elif change.status == "paused":
        say(f"Wave {change.plan['wave']} has passed. Run 'edgeq fleet approve' or 'edgeq fleet halt'.")


def report(result: Result, as_json: bool) -> int:
    """Print, and return the exit code."""
    if as_json:
        print_json(result.to_json())
    else:
        print_outcomes(result)
    return int(not result.ok)
