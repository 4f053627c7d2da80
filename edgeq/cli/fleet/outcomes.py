"""A change and its devices' outcomes, for a person or as JSON."""

from __future__ import annotations

from edgeq.api.fleet.connection import Result
from edgeq.api.tables import milliseconds
from edgeq.card import MADE_UP, quality_text
from edgeq.cli.output import print_json, print_table, say
from edgeq.fleet.operator.changes import Outcome, RolloutPlan, tally

MAX_ROWS = 30
WELL = ("done", "live", "not sent")


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _figures(plan: RolloutPlan, outcome: Outcome) -> tuple[str | None, str | None]:
    basis = outcome.quality_basis or (None if plan.release.data else MADE_UP)  # an earlier edgeq reports none
    quality = None if outcome.quality is None else quality_text(outcome.quality, basis)
    return quality, milliseconds(outcome.latency_ms)


def print_outcomes(result: Result, limit: int | None = MAX_ROWS) -> None:
    change, outcomes, plan = result.change, result.outcomes, result.rollout
    ranked = sorted(outcomes.items(), key=lambda item: (item[1].status in WELL, item[0]))
    if change.status == "dry run":  # the first wave matters most, and a long table is cut
        ranked.sort(key=lambda item: item[1].wave or 0)
    ranked = ranked[:limit]
    if plan:
        rows = [
            (name, each.wave, each.status, *_figures(plan, each), each.message or "") for name, each in ranked
        ]
        print_table(("device", "wave", "outcome", "gated quality", "p50 ms", ""), rows)
    else:
        print_table(
            ("device", "outcome", ""), [(name, each.status, each.message or "") for name, each in ranked]
        )
    if len(ranked) < len(outcomes):
        where = "add --json" if change.status == "dry run" else f"edgeq fleet history {change.id}"
        say(f"... and {len(outcomes) - len(ranked)} more: {where}")
    say(f"{change.summary} ({change.id}): {counts_text(tally(outcomes))}.")
    if plan and plan.reason:
        say(f"Halted. {plan.reason}")
    elif plan and change.status == "paused":
        say(f"Wave {plan.wave} has passed. Run 'edgeq fleet approve' or 'edgeq fleet halt'.")


def report(result: Result, as_json: bool) -> int:
    """Print, and return the exit code."""
    if as_json:
        print_json(result.to_json())
    else:
        print_outcomes(result)
    return int(not result.ok)
