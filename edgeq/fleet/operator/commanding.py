"""Send a command and collect each device's answer. Sending again is safe.

A command that changes what a device should run changes its desired state, and the device's state is
the answer. Any other travels as a one-off order, which the device knows by its id.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from edgeq.errors import InputError
from edgeq.fleet.operator.changes import FINAL, NO_ANSWER, SENT, Change, CommandPlan, Outcome
from edgeq.fleet.operator.outcomes import command_outcome, unchanged_models
from edgeq.fleet.operator.publishing import DISTRUST, FleetOperator
from edgeq.fleet.operator.targets import Table, Target, audience
from edgeq.fleet.operator.tracking import Tracker
from edgeq.fleet.orders import MAX_SETTINGS, PASSED, PIN, REMOVAL, Command, Setting, setting_for
from edgeq.fleet.reports import Answer
from edgeq.fleet.wire import MAX_TEXT

LONGEST_ROLLBACK_S = 1800.0  # a device may have to fetch and build the earlier release
NO_WAY_BACK = "No earlier release is kept for it. Deploy the one that you want, or send 'remove'."
TOO_OLD = "Its edgeq takes only bundled profiles. Upgrade it."


def plan_command(
    operator: FleetOperator, summary: str, plan: CommandPlan, devices: list[str], document: str | None = None
) -> Change[CommandPlan]:
    """`document` is that of the profile, where `set-profile` names one that is not bundled."""
    change = Change(summary, operator.signer.public_key, plan)
    plan.counter = operator.journal.next_counter()
    # Fixed now: after a device loses its ledger, a fresh epoch would let the command run again.
    plan.epochs = {name: epoch for name in devices if (epoch := operator.device(name).state.epoch)}
    # A device that would refuse a desired state in silence gets the one-off order, and tells why.
    obedient = [name for name in devices if not operator.objection_of(name, plan.counter)]
    outcomes = dict.fromkeys(devices, Outcome(NO_ANSWER))
    with operator.journal.transaction():
        for rival, _ in operator.rollouts_on(devices):
            if plan.command in ("rollback", "remove") and rival.plan.release.name == plan.arguments[0]:
                raise InputError(f"'{rival.summary}' is unfinished. Run 'edgeq fleet halt {rival.id}' first.")
        if plan.command == "rollback":
            outcomes |= _plan_rollback(operator, plan, obedient)
        elif setting := setting_for(change.id, plan.command, plan.arguments, document):
            outcomes |= _plan_setting(operator, plan, obedient, setting)
        operator.journal.save(change, outcomes)
    return change


def _plan_rollback(operator: FleetOperator, plan: CommandPlan, devices: list[str]) -> dict[str, Outcome]:
    """A model that was never deployed to a device is that device's own to roll back."""
    table, model = operator.journal.table(), plan.arguments[0]
    outcomes = {
        name: Outcome("failed", message=NO_WAY_BACK)
        for name in devices
        if table.share(name).release_of(model)
    }
    if able := [name for name in outcomes if table.share(name).has_way_back(model)]:
        withdrawals = table.rollback(model, able, plan.standing_tags)
        plan.withdrawn = tuple(each.withdrawn for each in withdrawals if each.withdrawn)
        plan.same_model = unchanged_models(table, model, map(operator.device, able))
        plan.revision = operator.journal.revise(table, [*table.targets, *withdrawals])
    return outcomes | dict.fromkeys(able, Outcome(SENT))


def _plan_setting(
    operator: FleetOperator, plan: CommandPlan, devices: list[str], setting: Setting
) -> dict[str, Outcome]:
    table, outcomes, takers = operator.journal.table(), {}, set()
    for name in devices:
        device, share = operator.device(name), table.share(name)
        if len({each.subject for each in (*share.desired.settings, setting) if each.value}) > MAX_SETTINGS:
            raise InputError(f"{name} would pass the limit of {MAX_SETTINGS} settings. Unpin a model.")
        is_wanted = share.releases.get(setting.model) or (PIN, setting.model) in share.settings
        if setting.document and device.state.protocol < 2:
            outcomes[name] = Outcome("failed", message=TOO_OLD)
        elif setting.model in (None, *device.state.models) or is_wanted or not device.online:
            outcomes[name] = Outcome(SENT if device.state.protocol >= 2 else NO_ANSWER)
            takers.add(name)  # any other gets the one-off order, and says which models it has
    if takers:
        target = Target(audience(plan.standing_tags), setting.model).without(set(devices) - takers)
        # A device that finds a new release under the name skips the removal, and must still lose the pin.
        settings = [setting.unpinning(), setting] if setting.kind == REMOVAL else [setting]
        added = [table.addressed(replace(target, setting=each), takers) for each in settings]
        plan.setting, plan.revision = setting, operator.journal.revise(table, [*table.targets, *added])
    return outcomes


class Commanding(Tracker[CommandPlan]):
    def run(self) -> None:
        """Ends when every device has finished, or none of the rest has spoken for the timeout."""
        self._started_s = time.monotonic()
        self.operator.session.handlers["result"] = self._read_answer
        self.ask_until_done(self.change.summary, list(self.outcomes), self._is_pending, self._should_give_up)
        for name, outcome in self.outcomes.items():
            if outcome.status == NO_ANSWER and self.operator.is_distrusted_by(name):
                self.note(name, replace(outcome, message=DISTRUST))
            elif outcome.status not in FINAL and not self.device(name).online:
                later = ", and applies it when it returns" if outcome.status == SENT else ""
                self.note(name, replace(outcome, message=f"It is offline{later}."))
        with self.journal.transaction():
            if self.plan.setting and self.plan.setting.kind != REMOVAL and self.having("failed"):
                self._undo(self.plan.setting, self.having("failed"))
            self.change.status = "done"
            self.save()
        if self.plan.revision:
            self.operator.publish_to_those_behind()
        self.operator.tidy()

    def ask(self, devices: Sequence[str]) -> None:
        order = Command(self.change.id, self.plan.counter, self.plan.command, self.plan.arguments)
        self.operator.publish([name for name in devices if self.status(name) == SENT])
        self.operator.session.deliver(
            self.operator.order(name, "cmd", vars(order) | {"epoch": self.plan.epochs.get(name, "")})
            for name in devices
            if self.status(name) != SENT
        )

    def read_state(self, name: str) -> None:
        if self.status(name) == SENT and (outcome := command_outcome(self.change, self.device(name))):
            self.note(name, outcome)

    def _read_answer(self, name: str, answer: Answer) -> None:
        if answer.id == self.change.id and self._is_pending(name):
            status, message = answer.status if answer.status in FINAL else "accepted", answer.message or ""
            self.note(name, Outcome(status, message=message[:MAX_TEXT] or None, output=answer.output))

    def _is_pending(self, name: str) -> bool:
        return self.status(name) not in (None, *FINAL)

    def _should_give_up(self) -> bool:
        pending, now_s = list(filter(self._is_pending, self.outcomes)), time.monotonic()
        online = filter(lambda device: device.online, map(self.device, pending))
        statuses = (record.status for device in online for record in device.state.releases.values())
        may_restore = self.plan.withdrawn and now_s - self._started_s < LONGEST_ROLLBACK_S
        is_restoring = may_restore and any(each in ("fetching", "building", *PASSED) for each in statuses)
        if is_restoring or not self.operator.session.link.connected:
            self.last_news_s = now_s  # the silence is a build's, or the broker's
        are_all_off = all(self.status(name) == SENT and not self.device(name).online for name in pending)
        return are_all_off or now_s - self.last_news_s > self.plan.timeout_s

    def _undo(self, setting: Setting, failed: list[str]) -> None:
        """A pin or a profile that a device refused does not stay desired, nor await others if all refused."""
        table, model = self.journal.table(), setting.model or ""
        targets = [each.without(failed) if each.setting == setting else each for each in table.targets]
        if len(failed) == len(self.outcomes):
            targets = [each for each in targets if each.setting != setting]
        if setting.kind == PIN:  # one that fails at first may hold a moment later, once the model is live
            after, unpinned = Table(targets, table.members), set()
            for name in (name for name in failed if setting in table.share(name).desired.settings):
                reported = self.device(name).state.models.get(model)
                has_own_pin = reported and reported.pinned not in (None, setting.value)
                if not has_own_pin and not after.share(name).desired.pin_of(model):
                    unpinned.add(name)
            targets.append(Target(frozenset(unpinned), model, setting=setting.unpinning()))
        self.journal.revise(table, targets)
