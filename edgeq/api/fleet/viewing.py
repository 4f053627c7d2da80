"""What the fleet says of itself, and what was sent to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from edgeq.api.fleet.connection import Connection, OnNote, Result, ignore
from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.operator.devices import REPORTS, Device
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.journal import read_revisions
from edgeq.fleet.operator.outcomes import update_outcomes
from edgeq.fleet.operator.session import BrokerSession
from edgeq.fleet.parsing import parse
from edgeq.fleet.signing import Envelope
from edgeq.fleet.wire import Document, Rejected, decode


@contextmanager
def watching(
    connection: Connection, only: str | None = None, lasting: bool = True
) -> Iterator[BrokerSession]:
    """A session whose devices stay current while its loop runs, each with its desired revision."""
    settings = connection.settings()
    revisions = read_revisions(Home(connection.home).journal_file, settings.name)
    # For one look, the journal saves reading every desired state from the broker.
    session = BrokerSession(settings, (*REPORTS, "desired") if lasting or not revisions else REPORTS, only)

    def on_report(name: str, report: object = None) -> None:
        if name in session.devices:
            session.devices[name].desired_revision = revisions.get(name, 0)

    def on_desired(name: str, envelope: Envelope) -> None:
        with suppress(Rejected):
            revision = parse(int, decode(envelope.order.encode(errors="replace")).get("revision"))
            revisions[name] = max(revision, revisions.get(name, 0))
            on_report(name)

    session.handlers |= {"status": on_report, "desired": on_desired}
    with session:
        yield session


def tagged(devices: Iterable[Device], tags: Sequence[str]) -> list[Device]:
    return [device for device in devices if not tags or set(tags) & set(device.state.tags)]


def list_devices(*, connection: Connection, tags: Sequence[str] = ()) -> tuple[str, list[Device]]:
    """The fleet's name, and its devices by id."""
    with watching(connection, lasting=False) as session:
        return session.fleet, sorted(tagged(session.devices.values(), tags), key=lambda device: device.id)


def show(name: str, *, connection: Connection) -> tuple[Device, Document]:
    """The device, and its state and metrics in full."""
    with watching(connection, only=name) as session:
        if name not in session.devices:
            raise InputError(f"No device is called '{name}' in '{session.fleet}'. See 'edgeq fleet list'.")
        return session.devices[name], {kind: session.in_full.get(kind, {}) for kind in ("state", "metrics")}


def history(
    identity: str | None = None, *, connection: Connection, last: int = 20, on_note: OnNote = ignore
) -> list[Result]:
    """Oldest first, brought up to date with what the devices report now."""
    home, settings = Home(connection.home), connection.settings()
    if not home.path.is_dir():
        raise InputError(f"{home.path}: holds no fleet. Run 'edgeq fleet init', or pass --home.")
    with home.journal(settings.name) as journal:
        changes = journal.changes(identity)[-last:]
        if identity and not changes:
            raise InputError(f"No change has the id '{identity}'. See 'edgeq fleet history'.")
        try:
            if changes:
                with BrokerSession(settings, ["state"]) as session:
                    for change in changes:
                        update_outcomes(journal, change, session.devices)
        except EdgeqError as error:
            on_note(f"edgeq: {error} Outcomes are as last heard.")
        return [Result(change, journal.outcomes(change)) for change in changes]
