"""What each device should run, worked out from the journal's rollouts."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from edgeq.fleet.operator.journal import Journal
from edgeq.fleet.orders import MAX_WITHDRAWN, Desired, Release


def desired_states(journal: Journal) -> dict[str, Desired]:
    """For every device that a rollout has reached. All carry the newest revision."""
    desired: dict[str, Desired] = defaultdict(Desired)
    rollouts = journal.changes("rollout")
    for change in rollouts:
        release = Release.from_json(change.plan["release"])
        for device, outcome in journal.outcomes(change).items():
            if "wave" not in outcome:
                continue
            before = desired[device]
            if change.status in ("halting", "halted"):
                desired[device] = replace(before, withdrawn=(*before.withdrawn, release.id)[-MAX_WITHDRAWN:])
                continue
            others = (each for each in before.releases if each.name != release.name)
            # A profile follows once the gates are passed, so a halt has none to undo.
            profile = change.plan["profile"] if change.plan["passed"] else None
            desired[device] = replace(before, releases=(*others, release), profile=profile or before.profile)
    revision = max((change.plan["revision"] for change in rollouts), default=0)
    return {device: replace(state, revision=revision) for device, state in desired.items()}
