"""Send a command and collect each device's answer. Sending again is safe.

A command that changes what a device should run changes its desired state, and the device's state is
the answer. Any other travels as a one-off order, which the device knows by its id.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from edgeq.errors import InputError
from edgeq.fleet.actions import Document
from edgeq.fleet.operator.devices import Targets
from edgeq.fleet.operator.intents import KEPT_RELEASES, Intent, intent_of, revise
from edgeq.fleet.operator.journal import Change, new_change
from edgeq.fleet.operator.publishing import Publisher
from edgeq.fleet.operator.standing import StandingOrder, add_standing_order
from edgeq.fleet.operator.tracking import DISTRUST, FleetOperator, Tracker, reported_outcome
from edgeq.fleet.orders import PASSED, PIN, REMOVAL, Setting, setting_for
from edgeq.fleet.wire import MAX_TEXT, dig

NO_ANSWER, SENT = "no answer", "sent"  # to begin with: of a one-off order, and of a desired state
FINAL = ("done", "failed", "forgotten")
LONGEST_ROLLBACK_S = 1800.0  # a device may have to fetch and build the earlier release
NO_WAY_BACK = "No earlier release is kept for it. Deploy the one that you want, or send 'remove'."
TOO_OLD = "Its edgeq takes only bundled profiles. Upgrade it."


def plan_command(
    operator: FleetOperator,
    targets: Targets,
    words: Sequence[str],
    timeout_s: float,
    summary: str = "",
    document: str | None = None,
) -> Change:
    """`document` is that of the profile, where `set-profile` names one that is not bundled."""
    journal, devices = operator.journal, targets.devices
    with journal.transaction():
        plan = {
            "command": words[0],
            "arguments": list(words[1:]),
            "counter": journal.next_counter(),
            "timeout_s": timeout_s,
            "standing_tags": targets.standing_tags,
            # Fixed now: after a device loses its ledger, a fresh epoch would let the command run again.
            "epochs": {
                name: epoch for name in devices if (epoch := dig(operator.device(name).state, str, "epoch"))
            },
        }
        change = new_change("command", summary or " ".join(words), operator.signer.public_key, plan)
        outcomes: dict[str, Document] = {name: {"status": NO_ANSWER} for name in devices}
        # A device that would refuse a desired state in silence gets the one-off order, and tells why.
        obedient = [name for name in devices if not operator.objection_of(name, change.plan["counter"])]
        if words[0] in ("rollback", "remove"):
            _require_no_rollout(operator, words[1], devices)
        if words[0] == "rollback":
            outcomes |= _plan_rollback(operator, change, obedient)
        elif setting := setting_for(change.id, words[0], words[1:], document):
            outcomes |= _plan_setting(operator, change, obedient, setting)
        journal.save(change, outcomes)
    return change


def _require_no_rollout(operator: FleetOperator, name: str, devices: Sequence[str]) -> None:
    for change in operator.journal.changes("rollout"):
        is_rival = change.is_unfinished and change.plan["release"]["name"] == name
        if is_rival and operator.journal.outcomes(change).keys() & devices:
            raise InputError(f"'{change.summary}' is unfinished. Run 'edgeq fleet halt {change.id}' first.")


def _plan_rollback(operator: FleetOperator, change: Change, devices: Sequence[str]) -> dict[str, Document]:
    """A model that was never deployed to a device is that device's own to roll back."""
    name, outcomes, withdrawn = change.plan["arguments"][0], {}, {}
    for device in devices:
        earlier = intent_of(operator.journal, device).releases.get(name, [])
        if len(earlier) >= KEPT_RELEASES:
            outcomes[device], withdrawn[device] = {"status": SENT}, earlier[-1]
        elif any(earlier):
            outcomes[device] = {"status": "failed", "message": NO_WAY_BACK}
    if withdrawn:
        change.plan["withdrawn"] = sorted(set(withdrawn.values()))
        change.plan["revision"] = revise(
            operator.journal, withdrawn, lambda _, intent: intent.rolling_back(name)
        )
    return outcomes


def _plan_setting(
    operator: FleetOperator, change: Change, devices: Sequence[str], setting: Setting
) -> dict[str, Document]:
    outcomes: dict[str, Document] = {}
    displaced: dict[str, list[Document]] = {}
    for name in devices:
        device, intent = operator.device(name), intent_of(operator.journal, name)
        if setting.document and device.protocol < 2:
            outcomes[name] = {"status": "failed", "message": TOO_OLD}
            continue
        is_known = setting.model in (None, *device.models, *intent.releases) or intent.setting(
            PIN, setting.model
        )
        if is_known or not device.online:  # otherwise the device says which models it has
            outcomes[name] = {"status": SENT if device.protocol >= 2 else NO_ANSWER}
            after = intent.with_setting(setting).settings
            displaced[name] = [asdict(each) for each in intent.settings if each not in after]
            was_unpinned = not device.models.get(setting.model or "", {}).get("pinned")
            if setting.kind == PIN and was_unpinned and not displaced[name]:
                # A pin that fails at first may hold a moment later, once the model is live.
                displaced[name] = [asdict(setting.unpinning())]
    if displaced:
        change.plan["setting"] = asdict(setting)
        change.plan["displaced"] = {name: settings for name, settings in displaced.items() if settings}
        change.plan["revision"] = revise(
            operator.journal, displaced, lambda _, intent: intent.with_setting(setting)
        )
    return outcomes


def run_command(operator: FleetOperator, change: Change) -> dict[str, Document]:
    """Ends when every device has finished, or none of the rest has spoken for the timeout."""
    tracker, publisher, plan = Tracker(operator, change), Publisher(operator), change.plan
    _collect_answers(operator, change, tracker, publisher)
    for device, outcome in list(tracker.outcomes.items()):
        if outcome["status"] == NO_ANSWER and operator.is_distrusted_by(device):
            tracker.note(device, outcome | {"message": DISTRUST})
        elif outcome["status"] not in FINAL and not operator.device(device).online:
            later = ", and applies it when it returns" if outcome["status"] == SENT else ""
            tracker.note(device, outcome | {"message": f"It is offline{later}."})
    failed = [device for device, outcome in tracker.outcomes.items() if outcome["status"] == "failed"]
    with operator.journal.transaction():
        _undo(operator, change, failed)
        if "revision" in plan and plan["standing_tags"] is not None and len(failed) < len(tracker.outcomes):
            add_standing_order(operator.journal, _standing_order(plan, failed))
        plan.pop("displaced", None)
        change.status = "done"
        tracker.save()
    if "revision" in plan:
        publisher.publish_to_those_behind()
        publisher.tidy()
    operator.journal.prune()
    return tracker.outcomes


def _collect_answers(operator: FleetOperator, change: Change, tracker: Tracker, publisher: Publisher) -> None:
    plan, session, started_s = change.plan, operator.session, time.monotonic()
    order = {"id": change.id} | {key: plan[key] for key in ("counter", "command", "arguments")}

    def status(device: str) -> str | None:
        return tracker.outcomes.get(device, {}).get("status")

    def is_pending(device: str) -> bool:
        return status(device) not in (None, *FINAL)

    def on_result(device: str, result: Document) -> None:
        if result.get("id") == change.id and is_pending(device):
            outcome: Document = {"status": result["status"] if result.get("status") in FINAL else "accepted"}
            if message := dig(result, str, "message"):
                outcome["message"] = message[:MAX_TEXT]
            if (output := dig(result, dict, "output")) is not None:
                outcome["output"] = output
            tracker.note(device, outcome)

    def on_state(device: str, state: Document) -> None:
        if status(device) == SENT and (outcome := reported_outcome(change, operator.device(device))):
            tracker.note(device, outcome)

    def ask(devices: Sequence[str]) -> None:
        publisher.publish([name for name in devices if status(name) == SENT])
        session.deliver(
            operator.order(name, "cmd", order | {"epoch": plan["epochs"].get(name, "")})
            for name in devices
            if status(name) != SENT
        )

    def is_restoring(name: str) -> bool:
        device = operator.device(name)
        statuses = map(device.release_status, dig(device.state, dict, "releases") or {})
        return device.online and any(each in ("fetching", "building", *PASSED) for each in statuses)

    def give_up() -> bool:
        pending = list(filter(is_pending, tracker.outcomes))
        may_wait = "withdrawn" in plan and time.monotonic() - started_s < LONGEST_ROLLBACK_S
        if not session.link.connected or (may_wait and any(map(is_restoring, pending))):
            tracker.last_news_s = time.monotonic()  # the silence is the broker's, or a build's
        if all(status(name) == SENT and not operator.device(name).online for name in pending):
            return True
        return bool(time.monotonic() - tracker.last_news_s > plan["timeout_s"])

    session.handlers |= {"result": on_result, "state": on_state}
    for device in list(tracker.outcomes):
        on_state(device, {})
    tracker.ask_until_done(change.summary, list(tracker.outcomes), is_pending, ask, give_up)
    del session.handlers["result"], session.handlers["state"]


def _undo(operator: FleetOperator, change: Change, failed: Sequence[str]) -> None:
    """A pin or a profile that a device refused must not stay desired. A removal stays, and is tried again."""
    if "setting" not in change.plan or (setting := Setting(**change.plan["setting"])).kind == REMOVAL:
        return

    def restored(device: str, intent: Intent) -> Intent:
        earlier = (Setting(**each) for each in change.plan["displaced"].get(device, ()))
        return replace(intent, settings=(*(each for each in intent.settings if each != setting), *earlier))

    devices = [device for device in failed if setting in intent_of(operator.journal, device).settings]
    if devices:
        revise(operator.journal, devices, restored)


def _standing_order(plan: Document, failed: list[str]) -> StandingOrder:
    setting = Setting(**plan["setting"]) if "setting" in plan else None
    model = setting.model if setting else plan["arguments"][0]
    return StandingOrder(
        plan["revision"], plan["standing_tags"], model, None, plan.get("withdrawn", []), setting, failed
    )
