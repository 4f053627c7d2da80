"""A release sent in waves, and taken back when too many devices turn it down.

Each step is journalled before it is sent and may be repeated, so running again is resuming.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

from edgeq.errors import EdgeqError
from edgeq.fleet.link import LONGEST_RETRY_S
from edgeq.fleet.operator.intents import Intent, revise
from edgeq.fleet.operator.journal import Change
from edgeq.fleet.operator.publishing import Publisher
from edgeq.fleet.operator.rollout_plan import NOT_SENT, in_wave_order, wave_size
from edgeq.fleet.operator.standing import StandingOrder, add_standing_order
from edgeq.fleet.operator.tracking import FleetOperator, Tracker, reported_outcome
from edgeq.fleet.orders import GIVEN_UP, PROFILE, RUNNING, DesiredRelease, Setting


class Rollout:
    def __init__(self, operator: FleetOperator, change: Change) -> None:
        self._operator, self._change, self._plan = operator, change, change.plan
        self._release = DesiredRelease.from_json(change.plan["release"])
        self._tracker, self._publisher = Tracker(operator, change), Publisher(operator)
        self.outcomes = self._tracker.outcomes
        operator.session.handlers["state"] = lambda device, state: self._read_state(device)
        for device in self._reached():
            self._read_state(device)

    def run(self) -> None:
        """Until it is done, halted, or paused for approval."""
        change, plan = self._change, self._plan
        while change.status == "running" and not plan["passed"]:
            if objection := self._await_wave():
                self.halt(objection)
            elif plan["wave"] >= len(plan["waves"]):
                self._pass()
            elif self._needs_approval():
                change.status = "paused"
            else:
                self._open_wave()
        if change.status == "halting":
            self._await_reverts()
        self._publisher.catch_up()
        self._publisher.publish_to_those_behind()
        change.status = {"running": "done", "halting": "halted"}.get(change.status, change.status)
        self._tracker.save()
        self._publisher.tidy()
        del self._operator.session.handlers["state"]

    def approve(self) -> None:
        self._change.status, self._plan["approved_wave"] = "running", self._plan["wave"]
        self._tracker.save()

    def halt(self, reason: str) -> None:
        self._change.status, self._plan["reason"] = "halting", reason
        self._revise(
            self._reached(), lambda _, intent: intent.withdrawing(self._release.name, self._release.id)
        )

    def _reached(self) -> list[str]:
        return [device for device, outcome in self.outcomes.items() if "wave" in outcome]

    def _unreached(self) -> list[str]:
        return [device for device, outcome in self.outcomes.items() if outcome["status"] == NOT_SENT]

    def _status(self, device: str) -> str:
        return str(self.outcomes[device]["status"])

    def _read_state(self, device: str) -> None:
        known = self.outcomes.get(device, {})
        reported = reported_outcome(self._change, self._operator.device(device))
        if "wave" in known and reported and reported["status"] != known["status"]:
            self._tracker.note(device, known | reported)

    def _revise(self, devices: Sequence[str], edit: Callable[[str, Intent], Intent]) -> None:
        with self._operator.journal.transaction():
            self._plan["revision"] = revise(self._operator.journal, devices, edit)
            self._tracker.save()

    def _deploying(self, name: str, intent: Intent) -> Intent:
        device, model = self._operator.device(name), self._release.name
        was_turned_down = device.release_status(intent.release_of(model) or "") in GIVEN_UP
        # A device that is off may still report a release that has been withdrawn since.
        is_leaving = any(device.release_status(each) in ("switching", *RUNNING) for each in intent.withdrawn)
        return intent.deploying(self._release, model in device.models and not is_leaving, was_turned_down)

    def _extend_to(self, devices: Sequence[str]) -> None:
        self._plan["wave"] += 1
        for device in devices:
            self._tracker.note(device, {"status": "sent", "wave": self._plan["wave"]})
        self._revise(devices, self._deploying)

    def _needs_approval(self) -> bool:
        plan = self._plan
        is_waiting = any(self._operator.device(device).online for device in self._unreached())
        return bool(plan.get("pause") and is_waiting and plan["wave"] > plan.get("approved_wave", 0))

    def _open_wave(self) -> None:
        percent, unreached = self._plan["waves"][self._plan["wave"]], self._unreached()
        reached = len(self._reached())
        wanted = min(wave_size(percent, self._plan["online"], reached), len(unreached))
        # After an outage the devices are still on their way back, and an empty wave would prove nothing.
        deadline_s = time.monotonic() + min(self._plan["timeout_s"], LONGEST_RETRY_S)
        while len(online := [d for d in unreached if self._operator.device(d).online]) < wanted:
            if time.monotonic() >= deadline_s:
                break
            self._operator.session.wait(0.25)
        online = in_wave_order(online, self._release)
        self._extend_to(online if percent == 100 else online[:wanted])

    def _pass(self) -> None:
        """Devices that are off converge when they return. The profile comes last, so no halt must undo it."""
        journal, plan, release = self._operator.journal, self._plan, self._release
        with journal.transaction():
            plan["passed"] = True
            self._extend_to(self._unreached())
            tags = plan.get("standing_tags")
            if tags is not None:
                add_standing_order(journal, StandingOrder(plan["revision"], tags, release.name, release.id))
            if plan["profile"]:
                profile = Setting(release.id, PROFILE, None, plan["profile"], plan.get("profile_document"))
                self._revise(self._reached(), lambda _, intent: intent.with_setting(profile))
                if tags is not None:
                    add_standing_order(journal, StandingOrder(plan["revision"], tags, None, setting=profile))

    def _publish(self, devices: Sequence[str]) -> None:
        self._publisher.publish(devices)
        own = {blob.file_name for blob in self._release.blobs}
        missing = [path for path in self._publisher.missing_files if path.name in own]
        if missing and self._change.status == "running":
            raise EdgeqError(f"{missing[0]}: is missing or damaged. Copy the original file there.")

    def _await_wave(self) -> str | None:
        """Why the rollout must halt, if it must."""
        wave, reached, probation = self._plan["wave"], self._reached(), self._release.probation
        allowed = math.floor(self._plan["max_failures"] * len(reached) + 1e-9)
        deadline_s = time.monotonic() + self._plan["timeout_s"]

        def is_pending(device: str) -> bool:
            return self._status(device) not in ("live", *GIVEN_UP)

        def is_out_of_time() -> bool:
            late_s = time.monotonic() - deadline_s
            if probation and 0 < late_s < probation.seconds:
                return not any(self._status(device) == "probation" for device in reached)
            return bool(late_s > 0)

        def failed() -> list[str]:
            return [device for device in reached if self._status(device) in GIVEN_UP]

        self._tracker.ask_until_done(
            f"wave {wave} of {len(self._plan['waves'])}",
            [device for device in reached if self.outcomes[device]["wave"] == wave],
            is_pending,
            self._publish,
            lambda: len(failed()) > allowed or is_out_of_time(),
            self._is_at_work,
        )
        against = failed() if len(failed()) > allowed else failed() + list(filter(is_pending, reached))
        if len(against) > allowed or (against and len(against) == len(reached)):
            cause = self.outcomes[against[0]].get("message") or "It did not finish in time."
            return f"{len(against)} of {len(reached)} devices failed by wave {wave}. {against[0]}: {cause}"
        return "No device was online to try it." if wave and not reached else None

    def _is_at_work(self, name: str) -> bool:
        device = self._operator.device(name)
        return device.online and device.release_status(self._release.id) is not None

    def _await_reverts(self) -> None:
        reached = self._reached()
        deadline_s = time.monotonic() + self._plan["timeout_s"]

        def is_pending(device: str) -> bool:
            has_taken_halt = self._operator.device(device).revision >= self._plan["revision"]
            return not has_taken_halt and self._status(device) not in GIVEN_UP

        def give_up() -> bool:  # the halt is retained for those that are off
            waiting = any(self._operator.device(device).online for device in filter(is_pending, reached))
            return not waiting or time.monotonic() > deadline_s

        self._publish(reached)
        self._tracker.ask_until_done("reverting", reached, is_pending, self._publish, give_up)
