"""What a device's retained state says of a change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from edgeq.fleet.operator.changes import FINAL, Change, CommandPlan, Outcome, Plan
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.journal import Journal
from edgeq.fleet.operator.targets import Table
from edgeq.fleet.orders import GIVEN_UP
from edgeq.fleet.wire import MAX_TEXT

KEEPS_SAMPLES = (
    "Its edgeq goes back only to another model, so it may keep the withdrawn samples. "
    "Deploy the samples that you want."
)


def unchanged_models(table: Table, model: str, devices: Iterable[Device]) -> dict[str, str]:
    """Before a withdrawal, for `Plan.same_model`. 0.1.0 knows a release only by its model's hash."""
    found = {}
    for device in devices:
        *earlier, release = [None, *(each.release for each in table.share(device.id).releases.get(model, ()))]
        if device.state.protocol < 2 and release and release.data:
            back = earlier[-1]
            if back is None or (back.model == release.model and back.data != release.data):
                found[device.id] = release.model.sha256
    return found


def release_outcome(plan: Plan, device: Device, identity: str) -> Outcome | None:
    record = device.release(identity)
    if not record.status or record.status == "replaced":  # a later release is no news of this one
        return None
    status, message = record.status[:20], record.message[:MAX_TEXT]
    live = device.state.models.get(record.name)
    is_same_model = live and live.sha256 == plan.same_model.get(device.id, "")
    if status == "reverted" and is_same_model and record.quality is not None:  # it was built, so may be live
        status, message = "stuck", KEEPS_SAMPLES
    basis = record.quality_basis and record.quality_basis[:20]
    return Outcome(status, None, message, record.quality, record.latency_ms, basis)


def _rollback_failure(plan: CommandPlan, device: Device) -> str | None:
    for identity in (*plan.withdrawn, *device.state.desired_releases):
        outcome = release_outcome(plan, device, identity)
        failing = ("stuck",) if identity in plan.withdrawn else GIVEN_UP
        if outcome and outcome.status in failing and device.release(identity).name == plan.arguments[0]:
            return outcome.message or outcome.status
    return None


def command_outcome(change: Change[CommandPlan], device: Device) -> Outcome | None:
    plan, state = change.plan, device.state
    if plan.setting and state.protocol >= 2 and device.taken_revision >= plan.revision:
        failure = state.unmet_settings.get(plan.setting.id)
    elif plan.withdrawn and state.revision >= plan.revision:
        failure = _rollback_failure(plan, device)
    else:  # it got a one-off order, if any
        status = state.commands.get(change.id, "")
        return Outcome(status) if status in ("accepted", "done", "failed") else None
    return Outcome("failed", message=failure[:MAX_TEXT]) if failure else Outcome("done")


def update_outcomes(journal: Journal, change: Change[Any], devices: Mapping[str, Device]) -> None:
    """Bring the journal up to date with what devices did while no operator was listening."""
    if change.is_unfinished:  # whoever runs or resumes it keeps its outcomes, with their output
        return
    news = {}
    for name, known in journal.outcomes(change).items():
        device = devices.get(name) or Device(name)
        if isinstance(change.plan, CommandPlan):
            reported = command_outcome(change, device)
        else:
            reported = release_outcome(change.plan, device, change.id)
        if reported and known.status not in (reported.status, *FINAL):
            news[name] = replace(reported, wave=known.wave)
    journal.save_outcomes(change, news)
