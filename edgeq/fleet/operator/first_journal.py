"""A journal of version 1 holds only changes. What each device should run is worked out from them, once."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from edgeq.fleet.operator.intents import Intent, save_intent
from edgeq.fleet.operator.journal import Change, Journal
from edgeq.fleet.orders import PROFILE, DesiredRelease, Setting, setting_for


def derive_intents(journal: Journal) -> None:
    intents: dict[str, Intent] = defaultdict(Intent)
    changes = journal.changes()
    for change in changes:
        outcomes = journal.outcomes(change)
        if change.kind == "rollout":
            journal.save_release(release := DesiredRelease.from_json(change.plan["release"]))
            for device in (name for name, outcome in outcomes.items() if "wave" in outcome):
                intents[device] = _after_rollout(intents[device], change, release)
        else:
            for device in (name for name, outcome in outcomes.items() if outcome["status"] == "done"):
                intents[device] = _after_command(intents[device], change)
    # Devices hold the old form under its revision, so the new form needs a later one.
    revision = journal.next_counter()
    for device, intent in intents.items():
        if intent != Intent():
            save_intent(journal, device, replace(intent, revision=revision))


def _after_rollout(intent: Intent, change: Change, release: DesiredRelease) -> Intent:
    if change.status in ("halting", "halted"):
        return intent.withdrawing(release.name, release.id)
    if change.plan["passed"] and change.plan["profile"]:
        intent = intent.with_setting(Setting(change.id, PROFILE, value=change.plan["profile"]))
    return intent.deploying(release)


def _after_command(intent: Intent, change: Change) -> Intent:
    command, words = change.plan["command"], change.plan["arguments"]
    if command == "rollback" and intent.release_of(words[0]):
        return intent.rolling_back(words[0])
    setting = setting_for(change.id, command, words)
    if setting is None:
        return intent
    after = intent.with_setting(setting)
    if setting.value is None:  # a removal or an unpin that is done must not happen a second time
        return replace(after, settings=after.settings[:-1])
    return after
