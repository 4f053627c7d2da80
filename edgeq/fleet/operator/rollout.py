"""A release sent in waves, and taken back when too many devices turn it down.

Each step is journalled before it is sent and may be repeated, so running again is resuming.
"""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.actions import Document
from edgeq.fleet.link import LONGEST_RETRY_S
from edgeq.fleet.operator.desired_states import desired_states
from edgeq.fleet.operator.journal import Change, new_change
from edgeq.fleet.operator.tracking import DISTRUST, Operator, Tracker, reported_outcome
from edgeq.fleet.operator.uploads import Uploads, keep_copy
from edgeq.fleet.orders import MAX_MODELS, Desired, Gates, Release
from edgeq.fleet.wire import dig

FAILURES = ("rejected", "failed")
NOT_LIVE = (*FAILURES, "reverted", "stuck")


@dataclass(frozen=True)
class RolloutOptions:
    waves: tuple[float, ...] = (1, 10, 100)  # the percentage of devices reached after each
    max_failures: float = 0.05  # the share of the devices reached so far
    timeout_s: float = 1800.0  # for each wave; a device that has not finished by then has failed


def unfinished_rollout(operator: Operator) -> Change | None:
    return next((change for change in operator.journal.changes("rollout") if change.is_unfinished), None)


def _first_outcome(operator: Operator, device: str, counter: int) -> Document:
    """A device that would refuse the order in silence is skipped, so that no wave waits for it."""
    if operator.is_distrusted_by(device):
        return {"status": "skipped", "message": DISTRUST}
    if operator.device(device).revision >= counter:
        return {"status": "skipped", "message": "It has a later revision. Check this machine's clock."}
    return {"status": "not sent"}


def plan_rollout(
    operator: Operator,
    devices: Sequence[str],
    name: str,
    model: Path,
    data: Path | None,
    gates: Gates,
    options: RolloutOptions,
    profile: str | None = None,
) -> Change:
    """An interrupted rollout of the same files is returned in place of a new one."""
    blobs = operator.home.blobs / operator.session.fleet
    operator.home.blobs.mkdir(0o700, exist_ok=True)
    model_blob = keep_copy(blobs, model, ".tflite")
    data_blob = keep_copy(blobs, data, data.suffix.lower()) if data else None
    if earlier := unfinished_rollout(operator):
        release = Release.from_json(earlier.plan["release"])
        if release == Release(release.id, name, model_blob, data_blob, gates):
            return earlier
        raise InputError(
            f"'{earlier.summary}' is unfinished. Run 'edgeq fleet resume' or 'edgeq fleet halt'."
        )
    known = desired_states(operator.journal)
    for device in devices:
        if len({name, *(release.name for release in known.get(device, Desired()).releases)}) > MAX_MODELS:
            raise InputError(f"{device} would pass the limit of {MAX_MODELS} deployed names. Reuse a name.")
    counter = operator.journal.next_counter()
    outcomes = {device: _first_outcome(operator, device, counter) for device in devices}
    online = sum(outcomes[d]["status"] == "not sent" and operator.device(d).online for d in devices)
    if not online:
        raise EdgeqError(
            "No target is online and trusts this key, so none can try it. See 'edgeq fleet list'."
        )
    plan = asdict(options) | {"profile": profile, "online": online, "wave": 0, "revision": 0, "passed": False}
    change = new_change(
        "rollout", f"deploy {name} {model_blob.sha256[:12]}", operator.signer.public_key, plan
    )
    plan["release"] = Release(change.id, name, model_blob, data_blob, gates).to_json()
    operator.journal.save(change, outcomes)
    return change


class Rollout:
    def __init__(self, operator: Operator, change: Change) -> None:
        self._operator, self._change, self._plan = operator, change, change.plan
        self._tracker = Tracker(operator, change)
        self._uploads = Uploads(operator.session, operator.home.blobs / operator.session.fleet)
        self._desired = desired_states(operator.journal)
        self.outcomes = self._tracker.outcomes
        operator.session.handlers["state"] = lambda device, state: self._read_state(device)
        for device in self._reached():
            self._read_state(device)

    def run(self) -> None:
        while self._change.status == "running" and not self._plan["passed"]:
            if objection := self._await_wave():
                self.halt(objection)
            elif self._plan["wave"] < len(self._plan["waves"]):
                self._open_wave()
            else:
                self._plan["passed"] = True
                self._extend_to(self._unreached())  # those that are off converge when they return
        if self._change.status == "halting":
            self._await_reverts()
        self.restore()
        if self._change.is_unfinished:
            self._change.status = "done" if self._change.status == "running" else "halted"
        self._tracker.save()

    def halt(self, reason: str) -> None:
        self._change.status, self._plan["reason"] = "halting", reason
        self._revise()

    def restore(self) -> None:
        """Leave on the broker all that a device still needs in order to converge, and no more."""
        behind = [device for device in self._desired if not self._has_converged(device)]
        self._publish(behind)
        releases = {release for state in self._desired.values() for release in state.releases}
        self._uploads.clear_all_but({blob for release in releases for blob in release.blobs})

    def _has_converged(self, device: str) -> bool:
        desired, known = self._desired[device], self._operator.device(device)
        if known.revision >= desired.revision:
            return True
        statuses = {
            release.id: dig(known.state, str, "releases", release.id, "status")
            for release in desired.releases
        }
        return (
            all(status in ("live", *FAILURES) for status in statuses.values())
            and not (device in self.outcomes and (self._plan["profile"] or not self._plan["passed"]))
            and not any(
                dig(known.state, str, "releases", each, "status") == "live" for each in desired.withdrawn
            )
        )

    def _reached(self) -> list[str]:
        return [device for device, outcome in self.outcomes.items() if "wave" in outcome]

    def _unreached(self) -> list[str]:
        return [device for device, outcome in self.outcomes.items() if outcome["status"] == "not sent"]

    def _status(self, device: str) -> str:
        return str(self.outcomes[device]["status"])

    def _read_state(self, device: str) -> None:
        known = self.outcomes.get(device, {})
        reported = reported_outcome(self._change, self._operator.device(device))
        if "wave" in known and reported and reported["status"] != known["status"]:
            self._tracker.note(device, known | reported)

    def _revise(self) -> None:
        self._plan["revision"] = self._operator.journal.next_counter()
        self._tracker.save()
        self._desired = desired_states(self._operator.journal)

    def _extend_to(self, devices: Sequence[str]) -> None:
        self._plan["wave"] += 1
        for device in devices:
            self._tracker.note(device, {"status": "sent", "wave": self._plan["wave"]})
        self._revise()

    def _open_wave(self) -> None:
        share = self._plan["waves"][self._plan["wave"]] / 100
        reached, unreached = len(self._reached()), self._unreached()
        wanted = (
            min(max(math.ceil(share * self._plan["online"]), reached + 1), self._plan["online"]) - reached
        )
        # After an outage the devices are still on their way back, and an empty wave would prove nothing.
        deadline_s = time.monotonic() + min(self._plan["timeout_s"], LONGEST_RETRY_S)
        while len(online := [d for d in unreached if self._operator.device(d).online]) < wanted:
            if time.monotonic() >= deadline_s:
                break
            self._operator.session.wait(0.25)
        online.sort(key=lambda device: hashlib.sha256(f"{self._change.id}{device}".encode()).digest())
        self._extend_to(online if share == 1 else online[: max(0, wanted)])

    def _publish(self, devices: Sequence[str]) -> None:
        releases = {
            release
            for device in devices
            for release in self._desired[device].releases
            if dig(self._operator.device(device).state, str, "releases", release.id, "status") != "live"
        }
        self._uploads.publish(blob for release in releases for blob in release.blobs)
        orders = (self._operator.order(name, "desired", self._desired[name].to_json()) for name in devices)
        self._operator.session.deliver(orders)

    def _await_wave(self) -> str | None:
        """Why the rollout must halt, if it must."""
        wave, reached = self._plan["wave"], self._reached()
        allowed = math.floor(self._plan["max_failures"] * len(reached) + 1e-9)
        deadline_s = time.monotonic() + self._plan["timeout_s"]

        def failed() -> list[str]:
            return [device for device in reached if self._status(device) in FAILURES]

        self._tracker.ask_until_done(
            f"wave {wave} of {len(self._plan['waves'])}",
            [device for device in reached if self.outcomes[device]["wave"] == wave],
            lambda device: self._status(device) not in ("live", *FAILURES),
            self._publish,
            lambda: len(failed()) > allowed or time.monotonic() > deadline_s,
        )
        late = [device for device in reached if self._status(device) not in ("live", *FAILURES)]
        against = failed() if len(failed()) > allowed else failed() + late
        if len(against) > allowed or (against and len(against) == len(reached)):
            cause = self.outcomes[against[0]].get("message") or "It did not finish in time."
            return f"{len(against)} of {len(reached)} devices failed by wave {wave}. {against[0]}: {cause}"
        return "No device was online to try it." if wave and not reached else None

    def _await_reverts(self) -> None:
        reached = self._reached()
        deadline_s = time.monotonic() + self._plan["timeout_s"]

        def is_pending(device: str) -> bool:
            has_taken_halt = self._operator.device(device).revision >= self._plan["revision"]
            return not has_taken_halt and self._status(device) not in NOT_LIVE

        def give_up() -> bool:  # the halt is retained for those that are off
            waiting = any(self._operator.device(device).online for device in filter(is_pending, reached))
            return not waiting or time.monotonic() > deadline_s

        self._publish(reached)
        self._tracker.ask_until_done("reverting", reached, is_pending, self._publish, give_up)
