"""Make a fleet, add devices to it, and drop them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeq.api.fleet.connection import Connection, OnNote, connect, ignore
from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.device.home_assistant import discovery
from edgeq.fleet.operator.changes import Change, CommandPlan, Outcome
from edgeq.fleet.operator.devices import REPORTS
from edgeq.fleet.operator.enrolment import Enrolment, revoke_login
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.session import BrokerSession, Message
from edgeq.fleet.operator.targets import Member
from edgeq.fleet.settings import DEFAULT_FLEET, Broker, parse_broker
from edgeq.fleet.wire import PROTOCOL, parse_name

DEFAULT_BROKER = "mqtt://127.0.0.1:1883"
FIRST_DEVICE = "device-1"


@dataclass(frozen=True)
class Enrolled:
    fleet: str
    broker: Broker
    public_key: str
    broker_folder: Path
    configs: dict[str, Path]  # by device
    is_new: bool  # the fleet, and not only these devices


def init(
    *, connection: Connection, devices: Sequence[str] = (), tags: Sequence[str] = (), on_note: OnNote = ignore
) -> Enrolled:
    home = Home(connection.home)
    devices, tags = list(map(parse_name, devices)), list(map(parse_name, tags))
    saved = connection.saved()
    fleet = connection.fleet or (saved.name if saved else DEFAULT_FLEET)
    broker = (
        saved.brokers[0]
        if saved and not connection.broker
        else parse_broker(connection.broker or DEFAULT_BROKER)
    )
    if saved and (fleet != saved.name or broker not in saved.brokers):
        raise InputError(
            f"{home.path}: already holds the fleet '{saved.name}' on {saved.brokers[0]}. Pass another --home."
        )
    enrolment = Enrolment(home, fleet, broker)
    key = enrolment.create_fleet().public_key
    names = devices or ([] if saved else [FIRST_DEVICE])
    fresh = [name for name in names if not (home.path / "devices" / name).exists()]
    configs = {name: enrolment.add_device(name, tags, key) for name in names}
    if fresh and home.journal_file.exists():
        _serve(connection, fleet, dict.fromkeys(fresh, Member(tuple(tags), PROTOCOL)), on_note)
    return Enrolled(fleet, broker, key, enrolment.broker_folder, configs, saved is None)


def _serve(connection: Connection, fleet: str, members: dict[str, Member], on_note: OnNote) -> None:
    """What their tags call for waits on the broker, so each device finds them at its first start."""
    with Home(connection.home).journal(fleet) as journal:
        served = journal.enrol(members)
    if not served:
        return
    try:
        with connect(connection) as operator:
            operator.publish(served)
        on_note(
            f"What was sent to their tags, or to all, waits on the broker for {len(served):,} new device(s)."
        )
    except EdgeqError as error:
        on_note(f"{error} Then run 'edgeq fleet resume', which sends the new devices their models.")


def forget(name: str, *, connection: Connection, keep_login: bool = False) -> bool:
    """Drop a device from the broker and the journal. Returns whether its login was revoked."""
    name, home, settings = parse_name(name), Home(connection.home), connection.settings()
    saved = connection.saved()
    is_own_fleet = saved and saved.name == settings.name and set(settings.brokers) <= set(saved.brokers)
    with BrokerSession(settings, only=name) as session:
        was_member = home.journal_file.exists() and _drop_from_journal(home, settings.name, name)
        revoked = bool(is_own_fleet) and not keep_login and revoke_login(home, name)
        if not (name in session.devices or was_member or revoked):
            raise InputError(f"No device is called '{name}' in '{session.fleet}'. See 'edgeq fleet list'.")
        if name in session.devices and (state := session.devices[name].state).home_assistant:
            for sensor in discovery(replace(settings, device=name), state, {}):
                session.link.publish(sensor, b"", retain=True)  # an older ACL refusing it is no failure
        session.deliver(Message(session.topic(name, kind), b"", True) for kind in (*REPORTS, "desired"))
    if home.config_file.exists() or home.journal_file.exists():
        with home.journal(settings.name) as journal:  # nothing was signed, so it has no key
            journal.save(Change(f"forget {name}", "", CommandPlan(), "done"), {name: Outcome("forgotten")})
    return revoked


def _drop_from_journal(home: Home, fleet: str, name: str) -> bool:
    with home.journal(fleet) as journal, home.planning():
        for change in journal.unfinished_rollouts():
            if name in journal.outcomes(change):
                home.require_idle(change)  # or its process could still send to the device
        was_member = name in journal.table().revisions()
        journal.forget(name)
    return was_member
