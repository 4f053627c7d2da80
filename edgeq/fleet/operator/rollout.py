"""A release sent in waves, and taken back when too many devices turn it down.

Each step is journalled before it is sent and may be repeated, so running again is resuming.
Another process may journal a halt at any moment, and no step is taken after that.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from edgeq.errors import EdgeqError
from edgeq.fleet.link import LONGEST_RETRY_S
from edgeq.fleet.operator.changes import NOT_SENT, SENT, Outcome, RolloutPlan
from edgeq.fleet.operator.outcomes import release_outcome, unchanged_models
from edgeq.fleet.operator.rollout_plan import next_wave, wave_size
from edgeq.fleet.operator.targets import Target, audience
from edgeq.fleet.operator.tracking import Tracker
from edgeq.fleet.orders import GIVEN_UP, PROFILE, REMOVAL, RUNNING, Setting


class Rollout(Tracker[RolloutPlan]):
    def run(self) -> None:
        """Until it is done, halted, or paused for approval."""
        plan = self.plan
        self.operator.catch_up()
        while self.change.status == "running" and not plan.passed:
            if objection := self._await_wave():
                self.halt(objection)
            elif plan.wave >= len(plan.waves):
                self._take("running", self._pass)
            elif plan.pause and plan.wave > plan.approved_wave and self._waiting():
                self._take("paused")
            else:
                self._open_wave()
        self.operator.catch_up()
        self.operator.publish_to_those_behind()
        if self.change.status == "running":
            self._take("done")
        if self.change.status == "halting":
            self.await_reverts()
        self.operator.tidy()

    def approve(self) -> None:
        self.plan.approved_wave = self.plan.wave
        self._take("running")

    def halt(self, reason: str) -> None:
        self._take("halting", lambda: self._withdraw(reason))

    def await_reverts(self) -> None:
        reached, deadline_s = self._reached(), time.monotonic() + self.plan.timeout_s

        def is_pending(name: str) -> bool:
            return self.device(name).state.revision < self.plan.revision and self.status(name) not in GIVEN_UP

        def give_up() -> bool:  # the halt is retained for those that are off
            is_waiting = any(self.device(name).online for name in filter(is_pending, reached))
            return not is_waiting or time.monotonic() > deadline_s

        self.ask(reached)
        self.ask_until_done("reverting", reached, is_pending, give_up)
        self.change.status = "halted"
        self.save()

    def ask(self, devices: Sequence[str]) -> None:
        self.operator.publish(devices)
        missing = [
            path for blob, path in self.operator.uploads.missing.items() if blob in self.plan.release.blobs
        ]
        if missing and not self._is_halted():
            raise EdgeqError(f"{missing[0]}: is missing or damaged. Copy the original file there.")

    def read_state(self, name: str) -> None:
        known, reported = (
            self.outcomes.get(name),
            release_outcome(self.plan, self.device(name), self.change.id),
        )
        if known and known.wave and reported and reported.status != known.status:
            self.note(name, replace(reported, wave=known.wave))

    def _is_halted(self) -> bool:
        """By this process or by another."""
        (stored,) = self.journal.changes(self.change.id)
        if stored.plan.reason and not self.plan.reason:
            self.change.status = "halting"
            vars(self.plan).update(vars(stored.plan))
        return bool(self.plan.reason)

    def _take(self, status: str, step: Callable[[], None] = lambda: None) -> None:
        with self.journal.transaction():
            if not self._is_halted():
                step()
                self.change.status = status
                self.save()

    def _reached(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.wave]

    def _waiting(self) -> list[str]:
        return [name for name in self.having(NOT_SENT) if self.device(name).online]

    def _withdraw(self, reason: str) -> None:
        table, release = self.journal.table(), self.plan.release
        to = frozenset(key for target in table.targets if target.id == release.id for key in target.to)
        withdrawal = Target(to, release.name, withdrawn=release.id)
        self.plan.reason = reason
        self.plan.same_model = unchanged_models(table, release.name, map(self.device, self._reached()))
        self.plan.revision = self.journal.revise(table, [*table.targets, withdrawal])

    def _extend_to(self, devices: Sequence[str]) -> None:
        """A device's way back is what it runs: never a release that it gave up, but maybe its own model."""
        table, model, owners = self.journal.table(), self.plan.release.name, set()
        given_up: dict[str, set[str]] = {}
        self.plan.wave += 1
        for name in devices:
            self.note(name, Outcome(SENT, self.plan.wave))
            device, share = self.device(name), table.share(name)
            if (release := share.release_of(model)) and device.release(release.id).status in GIVEN_UP:
                given_up.setdefault(release.id, set()).add(name)
            # A device that is off may still report a model that has been withdrawn or removed since.
            withdrawn = {device.release(each).status for each in share.desired.withdrawn}
            is_leaving = withdrawn & {"switching", *RUNNING} or (REMOVAL, model) in share.settings
            if model in device.state.models and not share.releases.get(model) and not is_leaving:
                owners.add(name)
        added = [Target(frozenset(names), model, withdrawn=identity) for identity, names in given_up.items()]
        added += [Target(frozenset(owners), model), Target(frozenset(devices), model, self.plan.release)]
        self.plan.revision = self.journal.revise(table, [*table.targets, *added])

    def _open_wave(self) -> None:
        plan, reached = self.plan, len(self._reached())
        wanted = min(wave_size(plan.waves[plan.wave], plan.online, reached), len(self.having(NOT_SENT)))
        # After an outage the devices are still on their way back, and an empty wave would prove nothing.
        deadline_s = time.monotonic() + min(plan.timeout_s, LONGEST_RETRY_S)
        while len(self._waiting()) < wanted and time.monotonic() < deadline_s and not self._is_halted():
            self.operator.session.wait(0.25)
        self._take("running", lambda: self._extend_to(next_wave(plan, self._waiting(), reached)))

    def _pass(self) -> None:
        """Devices that are off converge when they return. The profile comes last, so no halt must undo it."""
        plan, release = self.plan, self.plan.release
        plan.passed = True
        self._extend_to(self.having(NOT_SENT))
        # One target takes the place of the waves', and holds for later devices too.
        table = self.journal.table()
        target = table.addressed(Target(audience(plan.standing_tags), release.name, release), self._reached())
        targets = [*(each for each in table.targets if each.id != release.id), target]
        if plan.profile:
            profile = Setting(release.id, PROFILE, None, plan.profile, plan.profile_document)
            targets.append(Target(target.to, None, setting=profile))
        self.journal.revise(table, targets)

    def _await_wave(self) -> str | None:
        """Why the rollout must halt, if it must."""
        wave, reached, probation = self.plan.wave, self._reached(), self.plan.release.probation
        allowed = math.floor(self.plan.max_failures * len(reached) + 1e-9)
        deadline_s = time.monotonic() + self.plan.timeout_s

        def is_pending(name: str) -> bool:
            return self.status(name) not in ("live", *GIVEN_UP)

        def give_up() -> bool:
            grace_s = probation.seconds if probation and self.having("probation") else 0
            is_late = time.monotonic() > deadline_s + grace_s
            return is_late or len(self.having(*GIVEN_UP)) > allowed or self._is_halted()

        latest = [name for name in reached if self.outcomes[name].wave == wave]
        self.ask_until_done(f"wave {wave} of {len(self.plan.waves)}", latest, is_pending, give_up)
        if len(against := self.having(*GIVEN_UP)) <= allowed:
            against += filter(is_pending, reached)
        if len(against) > allowed:
            cause = self.outcomes[against[0]].message or "It did not finish in time."
            return f"{len(against)} of {len(reached)} devices failed by wave {wave}. {against[0]}: {cause}"
        return "No device was online to try it." if wave and not reached else None
