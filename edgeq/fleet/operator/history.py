"""Bring the journal up to date with what devices did while no operator was listening."""

from __future__ import annotations

from collections.abc import Mapping

from edgeq.fleet.operator.commanding import FINAL
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.journal import Change, Journal
from edgeq.fleet.operator.tracking import reported_outcome


def update_outcomes(journal: Journal, change: Change, devices: Mapping[str, Device]) -> None:
    if change.is_unfinished:  # whoever runs or resumes it keeps its outcomes, with their output
        return
    news = {}
    for name, known in journal.outcomes(change).items():
        reported = reported_outcome(change, devices[name]) if name in devices else None
        if reported and known["status"] not in (reported["status"], "forgotten", *FINAL):
            news[name] = ({"wave": known["wave"]} if "wave" in known else {}) | reported
    journal.save_outcomes(change, news)
