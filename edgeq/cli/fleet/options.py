"""The options that say which fleet and which devices, and the connection that they describe."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgeq.cli.options import add_shared, argument
from edgeq.cli.output import progress
from edgeq.documents import Section, read_document
from edgeq.errors import InputError
from edgeq.fleet.operator.devices import select
from edgeq.fleet.operator.home import HOME_VARIABLE, Home, default_home
from edgeq.fleet.operator.journal import open_journal
from edgeq.fleet.operator.session import Session
from edgeq.fleet.operator.tracking import KINDS, Operator
from edgeq.fleet.settings import DEFAULT_FLEET, FleetSettings, read_fleet_settings
from edgeq.fleet.wire import parse_name


def _parse_names(text: str) -> list[str]:
    return [parse_name(name.strip()) for name in text.split(",")]


def add_names(parser: argparse.ArgumentParser, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(
        flag, metavar=metavar, type=argument(_parse_names), action="extend", default=[], help=help
    )


def add_fleet(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "broker")
    parser.add_argument(
        "--fleet",
        metavar="NAME",
        type=argument(parse_name),
        help=f"the fleet's name (default: {DEFAULT_FLEET})",
    )
    parser.add_argument(
        "--home",
        metavar="DIR",
        type=Path,
        default=default_home(),
        help=f"the key, login and journal (default: ${HOME_VARIABLE} or ~/.config/edgeq/fleet)",
    )


def add_connection(parser: argparse.ArgumentParser, json: bool = True) -> None:
    add_fleet(parser)
    parser.add_argument(
        "--config", metavar="FILE", type=Path, help="a file with a 'fleet:' section for the login"
    )
    if json:
        add_shared(parser, "json")


def add_targets(parser: argparse.ArgumentParser) -> None:
    add_names(parser, "--device", "ID", "this device; may be repeated")
    add_names(parser, "--tag", "TAG", "the devices with this tag; may be repeated")
    parser.add_argument("--all", action="store_true", help="every device")


def targets(operator: Operator, arguments: argparse.Namespace) -> list[str]:
    if arguments.all and (arguments.device or arguments.tag):
        raise InputError("--all contradicts --device and --tag. Keep one.")
    return select(operator.session.devices, arguments.device, arguments.tag)


def read_settings(config: Path, broker: str | None = None) -> FleetSettings | None:
    document = read_document(config)
    document.require_version(1)
    return read_fleet_settings(document.section("fleet"), broker)


def settings_from(arguments: argparse.Namespace) -> FleetSettings:
    settings = read_fleet_settings(Section(None, "--broker"), arguments.broker)
    saved = Home(arguments.home).config_file
    if arguments.config:
        settings = read_settings(arguments.config, arguments.broker)
    elif saved.exists() and (own := read_settings(saved)):
        # The saved password goes to no broker but its own.
        settings = own if settings is None or set(settings.brokers) <= set(own.brokers) else settings
    if settings is None:
        raise InputError("No broker is known. Pass --broker mqtt://HOST:PORT, or run 'edgeq fleet init'.")
    return replace(settings, name=arguments.fleet or settings.name)


@contextmanager
def operating(arguments: argparse.Namespace) -> Iterator[Operator]:
    home = Home(arguments.home)
    signer, settings = home.read_signer(), settings_from(arguments)
    with (
        open_journal(home.journal_file, settings.name) as journal,
        Session(settings, KINDS) as session,
        progress() as show,
    ):
        yield Operator(home, signer, journal, session, show)
