"""Which devices a release goes to, and in which waves."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.operator.changes import NOT_SENT, Change, Outcome, RolloutPlan
from edgeq.fleet.operator.publishing import FleetOperator
from edgeq.fleet.orders import MAX_MODELS


def wave_size(percent: float, online: int, reached: int) -> int:
    return max(0, min(max(math.ceil(percent / 100 * online), reached + 1), online) - reached)


def wave_sizes(plan: RolloutPlan) -> list[int]:
    sizes: list[int] = []
    for percent in plan.waves:
        sizes.append(wave_size(percent, plan.online, sum(sizes)))
    return sizes


def next_wave(plan: RolloutPlan, online: Iterable[str], reached: int) -> list[str]:
    """Shuffled by the model, so that the first device varies, and a dry run can name it."""
    percent, seed = plan.waves[plan.wave], plan.release.model.sha256
    queue = sorted(online, key=lambda name: hashlib.sha256(f"{seed}{name}".encode()).digest())
    return queue if percent == 100 else queue[: wave_size(percent, plan.online, reached)]


def with_expected_waves(
    operator: FleetOperator, plan: RolloutPlan, outcomes: dict[str, Outcome]
) -> dict[str, Outcome]:
    """The outcomes, with the wave of each waiting device if the same devices stay online."""
    waiting = [name for name, outcome in outcomes.items() if outcome.status == NOT_SENT]
    online = {name for name in waiting if operator.device(name).online}
    reached = sum(outcome.wave is not None for outcome in outcomes.values())
    waves = dict.fromkeys(waiting, len(plan.waves) + 1)  # those that are off come after the last
    for done in range(plan.wave, len(plan.waves)):
        devices = next_wave(replace(plan, wave=done), online, reached)
        waves |= dict.fromkeys(devices, done + 1)
        online, reached = online.difference(devices), reached + len(devices)
    return outcomes | {name: Outcome(NOT_SENT, wave) for name, wave in waves.items()}


def _objection(operator: FleetOperator, plan: RolloutPlan, name: str, revision: int) -> str | None:
    """Such a device would refuse the order in silence. It is skipped, so that no wave waits for it."""
    protocol = operator.device(name).state.protocol
    own_profile = "a profile of your own" if plan.profile_document and protocol < 2 else None
    lacking = plan.release.beyond(protocol) or own_profile
    return operator.objection_of(name, revision) or (
        lacking and f"Its edgeq is too old for {lacking}. Upgrade it."
    )


def plan_rollout(
    operator: FleetOperator, devices: list[str], plan: RolloutPlan
) -> tuple[Change[RolloutPlan], dict[str, Outcome]]:
    """The change and each device's first outcome. Nothing is stored."""
    release, table, counter = plan.release, operator.journal.table(), operator.journal.next_counter()
    for name in devices:
        if len({release.name, *(each.name for each in table.share(name).desired.releases)}) > MAX_MODELS:
            raise InputError(f"{name} would pass the limit of {MAX_MODELS} deployed names. Reuse a name.")
    skipped = {name: why for name in devices if (why := _objection(operator, plan, name, counter))}
    taking = [operator.device(name) for name in devices if name not in skipped]
    plan.online = sum(device.online for device in taking)
    if not plan.online:
        hint = next((f"{name}: {why}" for name, why in skipped.items()), "See 'edgeq fleet list'.")
        raise EdgeqError(f"No target is online, trusts this key and can take the release. {hint}")
    summary = f"deploy {release.name} {release.model.sha256[:12]} {release.label}"
    change = Change(summary, operator.signer.public_key, plan)
    plan.release, plan.protocol = replace(release, id=change.id), min(each.state.protocol for each in taking)
    outcomes = dict.fromkeys(devices, Outcome(NOT_SENT))
    return change, outcomes | {name: Outcome("skipped", message=why) for name, why in skipped.items()}
