"""A change and its devices' outcomes, for a person or as JSON."""

from __future__ import annotations

from datetime import datetime, timezone

from edgeq.card import MADE_UP, quality_text
from edgeq.cli.output import print_json, print_table, say
from edgeq.fleet.actions import Document
from edgeq.fleet.operator.commanding import NO_ANSWER
from edgeq.fleet.operator.journal import Change
from edgeq.fleet.operator.tracking import tally

MAX_ROWS = 30
WELL = ("done", "live", "not sent")


def figure(value: float | None, pattern: str = "{:.3g}") -> str | None:
    return None if value is None else pattern.format(value)


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def describe(change: Change, outcomes: dict[str, Document]) -> Document:
    return {
        "id": change.id,
        "time": datetime.fromtimestamp(change.time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "who": change.who,
        "key": change.key,
        "what": change.summary,
        "status": change.status,
        "reason": change.plan.get("reason"),
        "counts": tally(outcomes),
        "unanswered": [
            name for name, outcome in outcomes.items() if outcome["status"] in (NO_ANSWER, "sent")
        ],
        "devices": outcomes,
    }


def _quality(change: Change, outcome: Document) -> str | None:
    if outcome.get("quality") is None:
        return None
    # An earlier edgeq reports no basis.
    assumed = None if change.plan["release"].get("data") else MADE_UP
    return quality_text(outcome["quality"], outcome.get("quality_basis") or assumed)


def print_outcomes(change: Change, outcomes: dict[str, Document], limit: int | None = MAX_ROWS) -> None:
    ranked = sorted(outcomes.items(), key=lambda item: (item[1]["status"] in WELL, item[0]))[:limit]
    if change.kind == "rollout":
        rows = [
            (
                *(name, outcome.get("wave"), outcome["status"], _quality(change, outcome)),
                *(figure(outcome.get("latency_ms")), outcome.get("message", "")),
            )
            for name, outcome in ranked
        ]
        print_table(("device", "wave", "outcome", "gated quality", "p50 ms", ""), rows)
    else:
        print_table(
            ("device", "outcome", ""), [(name, o["status"], o.get("message", "")) for name, o in ranked]
        )
    if len(ranked) < len(outcomes):
        say(f"... and {len(outcomes) - len(ranked)} more: edgeq fleet history {change.id}")
    say(f"{change.summary} ({change.id}): {counts_text(tally(outcomes))}.")
    if "reason" in change.plan:
        say(f"Halted. {change.plan['reason']}")


def report(change: Change, outcomes: dict[str, Document], as_json: bool) -> int:
    """Print, and return the exit code."""
    if as_json:
        print_json(describe(change, outcomes))
    else:
        print_outcomes(change, outcomes)
    return exit_code(change, outcomes)


def exit_code(change: Change, outcomes: dict[str, Document]) -> int:
    if change.kind == "rollout":
        return int(change.status != "done")
    return int(any(outcome["status"] != "done" for outcome in outcomes.values()))
