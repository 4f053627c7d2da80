"""Apply the desired pins, removals, profile and strategy.

A pin, the profile and the strategy are held: they are set again whenever the disk says otherwise.
A removal and the lifting of a pin happen once, which leaves the name to the device's owner.
"""

from __future__ import annotations

import logging
from functools import partial

from edgeq.errors import EdgeqError
from edgeq.fleet.actions import Stored
from edgeq.fleet.device.wiring import Wiring, Worker, explain
from edgeq.fleet.loop import Task
from edgeq.fleet.orders import PIN, PROFILE, REMOVAL, STRATEGY, Setting

log = logging.getLogger(__name__)


class Setter:
    def __init__(self, wiring: Wiring, converge: Task) -> None:
        self.revision = 0  # the last whose settings have all been tried
        self._worker = Worker(wiring, converge)
        self._ledger, self._reporter, self._actions = wiring.ledger, wiring.reporter, wiring.actions
        self._failures: dict[str, str] = {}
        self._tried: dict[str, object] = {}  # in which circumstances each setting was last tried

    def unmet(self) -> dict[str, str]:
        """Why, by each setting's id."""
        unmet, state = {}, self._reporter.latest
        in_force = {PROFILE: state.profile, STRATEGY: state.strategy}
        for setting in self._ledger.desired.settings:
            if failure := self._failures.get(setting.id):
                unmet[setting.id] = failure
            elif in_force.get(setting.kind, setting.value) != setting.value and not self._is_due(setting):
                unmet[setting.id] = f"The daemon's --profile outranks the {setting.kind} '{setting.value}'."
        return unmet

    def advance(self) -> bool:
        """Whether nothing is left to try."""
        if self._worker.is_busy:
            return False
        desired = self._ledger.desired
        for setting in desired.settings:
            if not self._is_due(setting):
                self._tried.pop(setting.id, None)
                self._note_failure(setting, None)
                continue
            # What failed is tried again only once one of these has changed.
            circumstances = (self._reporter.latest.disk_problem, self._stored(setting))
            if self._tried.get(setting.id) != circumstances:
                self._tried[setting.id] = circumstances
                self._worker.start(partial(self._apply, setting))
                return False
        has_profile = any(setting.kind == PROFILE for setting in desired.settings)
        if desired.profile and not has_profile and desired.profile != self._ledger.entries.applied_profile:
            self._worker.start(partial(self._apply_first_protocols_profile, desired.profile))
            return False
        if self.revision != desired.revision:
            self.revision = desired.revision
            self._reporter.state_changed()
        return True

    def _stored(self, setting: Setting) -> Stored | None:
        try:
            return self._actions.stored(setting.model) if setting.model else None
        except EdgeqError:  # damaged; the daemon mends it
            return None

    def _is_due(self, setting: Setting) -> bool:
        deployed = [release.name for release in self._ledger.desired.releases]
        if setting.kind == REMOVAL and setting.model in deployed:
            return False  # it falls due if that release is halted
        return setting.id not in self._ledger.entries.applied_settings or not self._holds(setting)

    def _holds(self, setting: Setting) -> bool:
        if setting.kind == PIN and setting.value:
            stored = self._stored(setting)
            return stored is None or (stored.pinned or "").lower() == setting.value.lower()
        if setting.kind == PROFILE:
            choices = self._actions.choices()
            return (choices.profile, choices.document) == (setting.value, setting.document)
        return setting.kind != STRATEGY or self._actions.choices().strategy == setting.value

    def _apply(self, setting: Setting) -> None:
        """On the worker's thread."""
        try:
            self._perform(setting)
        except Exception as error:
            self._note_failure(setting, explain(error))
            return
        if self._holds(setting):
            del self._tried[setting.id]
        if setting.id not in self._ledger.entries.applied_settings:
            with self._ledger.change(must_write=False) as entries:
                entries.applied_settings += (setting.id,)
        log.info("fleet: set %s", " ".join(filter(None, (setting.kind, setting.model, setting.value))))

    def _perform(self, setting: Setting) -> None:
        actions, name, value = self._actions, setting.model or "", setting.value or ""
        if setting.kind == PROFILE:
            actions.set_profile(value, setting.document)
        elif setting.kind == STRATEGY:
            actions.set_strategy(value)
        elif setting.kind == PIN and value:
            actions.pin(name, value)
        elif setting.kind == PIN:
            if actions.stored(name).pinned:
                actions.unpin(name)
        elif setting.kind == REMOVAL:
            if self._stored(setting) != Stored():
                actions.remove(name)
        else:
            raise EdgeqError(f"This edgeq has no setting '{setting.kind}'. Upgrade it.")

    def _note_failure(self, setting: Setting, failure: str | None) -> None:
        if self._failures.get(setting.id) != failure:
            others = {key: why for key, why in self._failures.items() if key != setting.id}
            self._failures = others | ({setting.id: failure} if failure else {})
            if failure:
                log.warning("fleet: cannot set the %s: %s", setting.kind, failure)
            self._reporter.state_changed()

    def _apply_first_protocols_profile(self, profile: str) -> None:
        """Once only, since that operator changes the profile by commands too."""
        try:
            self._actions.set_profile(profile)
        except Exception as error:
            self._reporter.event({"kind": "failure", "message": explain(error)})
        with self._ledger.change(must_write=False) as entries:
            entries.applied_profile = profile
