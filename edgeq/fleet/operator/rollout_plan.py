"""Which devices a release goes to, and in which waves."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.actions import Document
from edgeq.fleet.operator.devices import Targets
from edgeq.fleet.operator.intents import intent_of
from edgeq.fleet.operator.journal import Change, new_change
from edgeq.fleet.operator.tracking import FleetOperator
from edgeq.fleet.orders import MAX_MODELS, DesiredRelease

NOT_SENT = "not sent"


@dataclass(frozen=True)
class RolloutOptions:
    waves: tuple[float, ...] = (1, 10, 100)  # the percentage of devices reached after each
    max_failures: float = 0.05  # the share of the devices reached so far
    timeout_s: float = 1800.0  # for each wave; a device that has not finished by then has failed
    pause: bool = False  # for approval, between waves
    profile: str | None = None
    profile_document: str | None = None  # where that profile is not bundled


def wave_size(percent: float, online: int, reached: int) -> int:
    return max(0, min(max(math.ceil(percent / 100 * online), reached + 1), online) - reached)


def wave_sizes(plan: Document) -> list[int]:
    sizes: list[int] = []
    for percent in plan["waves"]:
        sizes.append(wave_size(percent, plan["online"], sum(sizes)))
    return sizes


def in_wave_order(devices: Iterable[str], release: DesiredRelease) -> list[str]:
    """Shuffled by the model, so that the first device varies, and a dry run can name it."""
    return sorted(devices, key=lambda name: hashlib.sha256(f"{release.model.sha256}{name}".encode()).digest())


def with_expected_waves(
    operator: FleetOperator, change: Change, outcomes: dict[str, Document]
) -> dict[str, Document]:
    """The outcomes, with the wave of each waiting device if the same devices stay online."""
    plan = change.plan
    waiting = [name for name, outcome in outcomes.items() if outcome["status"] == NOT_SENT]
    queue = in_wave_order(
        (name for name in waiting if operator.device(name).online), DesiredRelease.from_json(plan["release"])
    )
    reached = sum("wave" in outcome for outcome in outcomes.values())
    waves = dict.fromkeys(waiting, len(plan["waves"]) + 1)  # those that are off come after the last
    for wave, percent in enumerate(plan["waves"][plan["wave"] :], plan["wave"] + 1):
        size = len(queue) if percent == 100 else wave_size(percent, plan["online"], reached)
        waves |= dict.fromkeys(queue[:size], wave)
        queue, reached = queue[size:], reached + size
    return outcomes | {name: outcomes[name] | {"wave": wave} for name, wave in waves.items()}


def interrupted_rollout(operator: FleetOperator, targets: Targets, release: DesiredRelease) -> Change | None:
    """An unfinished rollout of the same release to these devices. Any other to one of them is refused."""
    for change in operator.journal.changes("rollout"):
        outcomes = operator.journal.outcomes(change) if change.is_unfinished else {}
        if shared := [
            name
            for name in targets.devices
            if outcomes.get(name, {}).get("status") not in (None, "forgotten")
        ]:
            earlier = DesiredRelease.from_json(change.plan["release"])
            if earlier == replace(release, id=earlier.id, label=earlier.label, probation=earlier.probation):
                return change
            go_on = "approve" if change.status == "paused" else "resume"
            raise InputError(
                f"'{change.summary}' is unfinished on {shared[0]}. "
                f"Run 'edgeq fleet {go_on}' or 'edgeq fleet halt'."
            )
    return None


def plan_rollout(
    operator: FleetOperator, targets: Targets, release: DesiredRelease, options: RolloutOptions
) -> tuple[Change, dict[str, Document]]:
    """The change and each device's first outcome. Nothing is stored."""
    for device in targets.devices:
        if len({release.name, *intent_of(operator.journal, device).releases}) > MAX_MODELS:
            raise InputError(f"{device} would pass the limit of {MAX_MODELS} deployed names. Reuse a name.")
    counter = operator.journal.next_counter()
    outcomes: dict[str, Document] = {}
    for device in targets.devices:
        # A device that would refuse the order in silence is skipped, so that no wave waits for it.
        objection = operator.objection_of(device, counter)
        protocol = operator.device(device).protocol
        lacking = release.beyond(protocol)
        if not lacking and options.profile_document and protocol < 2:
            lacking = "a profile of your own"
        if not objection and lacking:
            objection = f"Its edgeq is too old for {lacking}. Upgrade it."
        outcomes[device] = {"status": "skipped", "message": objection} if objection else {"status": NOT_SENT}
    online = sum(
        each["status"] == NOT_SENT and operator.device(name).online for name, each in outcomes.items()
    )
    if not online:
        skipped = next(
            (f"{name}: {each['message']}" for name, each in outcomes.items() if "message" in each), None
        )
        hint = skipped or "See 'edgeq fleet list'."
        raise EdgeqError(f"No target is online, trusts this key and can take the release. {hint}")
    plan = asdict(options) | {"online": online, "wave": 0, "revision": 0, "passed": False}
    plan["standing_tags"] = targets.standing_tags
    summary = f"deploy {release.name} {release.model.sha256[:12]}" + (
        f" {release.label}" if release.label else ""
    )
    change = new_change("rollout", summary, operator.signer.public_key, plan)
    plan["release"] = replace(release, id=change.id).to_json()
    return change, outcomes
