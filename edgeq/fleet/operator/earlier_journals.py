"""The table of targets for a journal of an earlier version. It is worked out once."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import replace

from edgeq.fleet.operator.changes import RolloutPlan
from edgeq.fleet.operator.journal import Journal
from edgeq.fleet.operator.targets import Table, Target, audience
from edgeq.fleet.orders import PROFILE, REMOVAL, DesiredRelease, Setting, setting_for
from edgeq.fleet.parsing import parse


def upgrade(journal: Journal, version: int) -> None:
    journal.revise(journal.table(), _from_changes(journal) if version == 1 else _from_intents(journal))


def _from_changes(journal: Journal) -> list[Target]:
    """Version 1 holds only what was sent."""
    targets: list[Target] = []
    for change in journal.changes():
        plan, outcomes = change.plan, journal.outcomes(change)
        to = frozenset(name for name, outcome in outcomes.items() if outcome.wave or outcome.status == "done")
        if isinstance(plan, RolloutPlan):
            targets.append(Target(to, plan.release.name, plan.release))
            if change.status in ("halting", "halted"):
                targets.append(Target(to, plan.release.name, withdrawn=change.id))
            elif plan.passed and plan.profile:
                targets.append(Target(to, None, setting=Setting(change.id, PROFILE, value=plan.profile)))
        elif plan.command == "rollback":
            table, model = Table(targets, {}), plan.arguments[0]
            deployed = [name for name in to if table.share(name).release_of(model)]
            targets += table.rollback(model, deployed, None)
        elif (setting := setting_for(change.id, plan.command, plan.arguments)) and setting.value:
            targets.append(Target(to, setting.model, setting=setting))
        elif setting:  # a removal or an unpin that is done must not happen a second time
            of_model = [each for each in targets if each.model == setting.model]
            ended = [each for each in of_model if each.setting or setting.kind == REMOVAL]
            targets = [each.without(to) if each in ended else each for each in targets]
    return targets


def _from_intents(journal: Journal) -> list[Target]:
    """Version 2 holds what each device should run, and orders that stand for later devices."""
    rows = journal.query("SELECT id, release FROM releases WHERE fleet = ?")
    releases = {identity: parse(DesiredRelease, json.loads(text)) for identity, text in rows}
    dated: list[tuple[int, Target]] = []
    alike = defaultdict(set)
    for device, text in journal.query("SELECT device, intent FROM intents WHERE fleet = ?"):
        alike[text].add(device)
    for text, devices in alike.items():
        intent, to = json.loads(text), frozenset(devices)
        own = [Target(to, each.model, setting=each) for each in parse(list[Setting], intent["settings"])]
        own += [Target(to, None, withdrawn=identity) for identity in intent["withdrawn"]]
        for model, identities in intent["releases"].items():
            known = [each for each in identities if each in ("", *releases)]  # "" is the device's own model
            own += [Target(to, model, releases.get(each)) for each in known]
        dated += [(intent["revision"], target) for target in own]
    revisions = dict(journal.query("SELECT device, revision FROM intents WHERE fleet = ?"))
    for (text,) in journal.query("SELECT orders FROM standing WHERE fleet = ?"):
        for order in json.loads(text):
            served = [name for name, revision in revisions.items() if revision >= order["revision"]]
            common = Target(audience(order["tags"]), order["model"]).without(served + order["but"])
            new = [replace(common, withdrawn=identity, is_rollback=True) for identity in order["withdrawn"]]
            if order["release"] or order["setting"]:
                setting = parse(Setting, order["setting"]) if order["setting"] else None
                new = [replace(common, release=releases.get(order["release"]), setting=setting)]
            dated += [(order["revision"], target) for target in new]
    return [target for _, target in sorted(dated, key=lambda pair: pair[0])]
