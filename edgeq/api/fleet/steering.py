"""Commands to devices, and taking up, approving or halting what was begun."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from edgeq.api.fleet.connection import Connection, OnNote, OnStep, Result, connect, ignore
from edgeq.api.fleet.profiles import profile_to_send
from edgeq.errors import InputError
from edgeq.fleet.operator.commanding import plan_command, run_command
from edgeq.fleet.operator.devices import Targets, select
from edgeq.fleet.operator.journal import Change
from edgeq.fleet.operator.publishing import Publisher
from edgeq.fleet.operator.rollout import Rollout
from edgeq.fleet.operator.tracking import FleetOperator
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
    words, document = checked_command(command, words)
    with connect(connection, progress=progress) as operator:
        targets = select(operator.session.devices, devices, tags)
        Publisher(operator).catch_up()
        with operator.home.planning():
            change = plan_command(operator, targets, words, timeout, document=document)
        return take_up(operator, change)


def resume(*, connection: Connection, on_note: OnNote = ignore, progress: OnStep = ignore) -> list[Result]:
    """Finish what was interrupted, serve devices that were enrolled since, and restock the broker."""
    results = []
    with connect(connection, progress=progress) as operator:
        publisher = Publisher(operator)
        if newcomers := publisher.catch_up():
            on_note(f"{len(newcomers):,} device(s) got what their tags call for.")
        publisher.restock()
        for path in sorted(publisher.missing_files):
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
        paused = [change for change in operator.journal.changes("rollout") if change.status == "paused"]
        change = _choose(paused, identity, "No such rollout waits for approval. See 'edgeq fleet history'.")
        return take_up(operator, change, Rollout.approve)


def halt(identity: str | None = None, *, connection: Connection, progress: OnStep = ignore) -> Result:
    """Take back a rollout that was interrupted or is paused."""
    with connect(connection, progress=progress) as operator:
        unfinished = [change for change in operator.journal.changes("rollout") if change.is_unfinished]
        complaint = "No rollout is unfinished. Undo a finished one with 'edgeq fleet send rollback'."
        change = _choose(unfinished, identity, complaint)
        return take_up(operator, change, lambda rollout: rollout.halt("The operator took it back."))


def rotate_key(
    *, connection: Connection, timeout: float = DEFAULT_TIMEOUT_S, progress: OnStep = ignore
) -> Result:
    """The change's `key` is the new public key."""
    with connect(connection, progress=progress) as operator, operator.home.exclusive():
        operator = replace(operator, signer=operator.signer.successor(operator.session.fleet))
        operator.home.write_signer(operator.signer)
        # Any order under the new key retires the old one, so send a harmless one now.
        online = Targets([device.id for device in operator.session.devices.values() if device.online])
        change = plan_command(operator, online, ["probe"], timeout, "rotate-key")
        return Result(change, run_command(operator, change))


def _choose(changes: list[Change], identity: str | None, complaint: str) -> Change:
    found = [change for change in changes if identity in (None, change.id)]
    if not found:
        raise InputError(complaint)
    if len(found) > 1:
        choices = ", ".join(f"{change.id} ({change.summary})" for change in found)
        raise InputError(f"Several rollouts are unfinished. Name one by its id: {choices}.")
    return found[0]


def take_up(
    operator: FleetOperator, change: Change, first: Callable[[Rollout], None] | None = None
) -> Result:
    with operator.home.running(change):
        # The process that held it may have moved it on.
        latest = next(each for each in operator.journal.changes() if each.id == change.id)
        change.status, change.plan = latest.status, latest.plan
        if not change.is_unfinished:
            return Result(change, operator.journal.outcomes(change))
        if change.kind == "command":
            return Result(change, run_command(operator, change))
        rollout = Rollout(operator, change)
        if first and change.status != "halting":
            first(rollout)
        rollout.run()
        return Result(change, rollout.outcomes)
