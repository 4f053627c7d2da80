"""Commands to devices, and taking up, approving or halting what was begun."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from edgeq.api.fleet.connection import Connection, OnNote, OnStep, Result, connect, ignore
from edgeq.api.fleet.profiles import profile_to_send
from edgeq.errors import InputError
from edgeq.fleet.operator.changes import Change, CommandPlan, Plan, RolloutPlan
from edgeq.fleet.operator.commanding import Commanding, plan_command
from edgeq.fleet.operator.devices import select, standing_tags
from edgeq.fleet.operator.publishing import FleetOperator
from edgeq.fleet.operator.rollout import Rollout
from edgeq.fleet.orders import COMMANDS, names_in, takes, usage
from edgeq.policy.ladder import rung_called
from edgeq.policy.profile import STRATEGIES
from edgeq.store.location import parse_local_name
from edgeq.store.locks import Busy
from edgeq.units import one_of

DEFAULT_TIMEOUT_S = 30.0  # an answer may queue behind two chunks on a link of 64 kbit/s


def checked_command(command: str, words: Sequence[str]) -> tuple[list[str], str | None]:
    """The command with its arguments, and the document of a profile that is given as a file."""
    command, words, document = one_of(*COMMANDS)(command), list(words), None
    if command == "set-profile" and len(words) == 1:
        words[0], document = profile_to_send(words[0])
    if command == "set-strategy" and len(words) == 1:
        words[0] = one_of(*STRATEGIES)(words[0])
    if command == "pin" and len(words) == 2:
        words[1] = rung_called(words[1])
    for kind, word in zip(COMMANDS[command], words, strict=False):
        for name in names_in(kind, word):
            parse_local_name(name, "be a name")
    if not takes(command, words):
        raise InputError(f"The arguments do not fit. Write: edgeq fleet send {usage(command)} --device ID")
    return [command, *words], document


def send(
    command: str,
    words: Sequence[str] = (),
    *,
    connection: Connection,
    devices: Sequence[str] = (),
    tags: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    progress: OnStep = ignore,
) -> Result:
    """To the devices and tags named, or to all."""
    (command, *words), document = checked_command(command, words)
    plan = CommandPlan(command, tuple(words), timeout_s=timeout, standing_tags=standing_tags(devices, tags))
    with connect(connection, progress=progress) as operator:
        chosen = select(operator.session.devices, devices, tags)
        operator.catch_up()
        with operator.home.planning():
            change = plan_command(operator, " ".join((command, *words)), plan, chosen, document)
        return take_up(operator, change)


def resume(*, connection: Connection, on_note: OnNote = ignore, progress: OnStep = ignore) -> list[Result]:
    """Finish what was interrupted, serve devices that were enrolled since, and restock the broker."""
    results = []
    with connect(connection, progress=progress) as operator:
        if newcomers := operator.catch_up():
            on_note(f"{len(newcomers):,} device(s) got what their tags call for.")
        operator.publish(list(operator.journal.table().members), every_file=True)  # any may be wiped
        for path in sorted(operator.uploads.missing.values()):
            on_note(f"{path}: is missing or damaged, so no device can fetch it. Deploy that model again.")
        for change in operator.journal.changes():
            if change.status == "paused":
                on_note(f"'{change.summary}' waits for 'edgeq fleet approve' or 'edgeq fleet halt'.")
            elif change.is_unfinished:
                try:
                    results.append(take_up(operator, change))
                except Busy as error:
                    on_note(str(error))
    return results


def approve(identity: str | None = None, *, connection: Connection, progress: OnStep = ignore) -> Result:
    """Let a paused rollout go on to its next wave."""
    with connect(connection, progress=progress) as operator:
        paused = [change for change in operator.journal.unfinished_rollouts() if change.status == "paused"]
        change = _choose(paused, identity, "No such rollout waits for approval. See 'edgeq fleet history'.")
        return take_up(operator, change, is_approved=True)


def halt(identity: str | None = None, *, connection: Connection, progress: OnStep = ignore) -> Result:
    """Take back a rollout that runs in another process, was interrupted, or is paused.

    With none, stop any deploy that is still preparing. That result has no `rollout`.
    """
    with connect(connection, progress=progress) as operator:
        if not identity and not operator.journal.unfinished_rollouts():
            with operator.home.planning():
                if operator.home.halt_preparations():
                    return Result(Change("deploy", operator.signer.public_key, Plan(), "halted"), {})
        complaint = "No rollout is unfinished. Undo a finished one with 'edgeq fleet send rollback'."
        with operator.journal.transaction():
            change = _choose(operator.journal.unfinished_rollouts(), identity, complaint)
            rollout = Rollout(operator, change)
            rollout.halt("The operator took it back.")
        try:
            with operator.home.running(change):
                rollout.run()
        except Busy:  # that process may be suspended or uploading, so it is left only to clear up
            rollout.await_reverts()
        return Result(change, rollout.outcomes)


def rotate_key(
    *, connection: Connection, timeout: float = DEFAULT_TIMEOUT_S, progress: OnStep = ignore
) -> Result:
    """The change's `key` is the new public key."""
    with connect(connection, progress=progress) as operator, operator.home.exclusive():
        operator.signer = operator.signer.successor(operator.session.fleet)
        operator.home.write_signer(operator.signer)
        # Any order under the new key retires the old one, so send a harmless one now.
        online = [device.id for device in operator.session.devices.values() if device.online]
        change = plan_command(operator, "rotate-key", CommandPlan("probe", timeout_s=timeout), online)
        (commanding := Commanding(operator, change)).run()
        return Result(change, commanding.outcomes)


def _choose(changes: list[Change[RolloutPlan]], identity: str | None, complaint: str) -> Change[RolloutPlan]:
    found = [change for change in changes if identity in (None, change.id)]
    if not found:
        raise InputError(complaint)
    if len(found) > 1:
        choices = ", ".join(f"{change.id} ({change.summary})" for change in found)
        raise InputError(f"Several rollouts are unfinished. Name one by its id: {choices}.")
    return found[0]


def take_up(operator: FleetOperator, change: Change[Any], is_approved: bool = False) -> Result:
    with operator.home.running(change):
        (latest,) = operator.journal.changes(change.id)  # the process that held it may have moved it on
        change.status, change.plan = latest.status, latest.plan
        work = (Commanding if isinstance(change.plan, CommandPlan) else Rollout)(operator, change)
        if is_approved and change.status == "paused" and isinstance(work, Rollout):
            work.approve()
        if change.is_unfinished:
            work.run()
        return Result(change, work.outcomes)
