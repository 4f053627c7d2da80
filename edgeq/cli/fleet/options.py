"""The options that say which fleet and which devices, and the connection that they describe."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from edgeq.api.fleet.connection import Connection
from edgeq.cli.options import add_shared, argument, keywords
from edgeq.errors import InputError
from edgeq.fleet.operator.home import HOME_VARIABLE, default_home
from edgeq.fleet.settings import DEFAULT_FLEET
from edgeq.fleet.wire import parse_name


def _parse_names(text: str) -> list[str]:
    return [parse_name(name.strip()) for name in text.split(",")]


def add_names(parser: argparse.ArgumentParser, flag: str, metavar: str, help: str) -> None:
    keyword = flag.removeprefix("--") + "s"
    parse = argument(_parse_names)
    parser.add_argument(flag, dest=keyword, metavar=metavar, type=parse, action="extend", help=help)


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


def add_rollout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("identity", metavar="ID", nargs="?", help="which one, where there are several")
    add_connection(parser)


def fleet_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags as the API's keywords, with the connection's own gathered into one."""
    given = keywords(arguments)
    if given.pop("all", False) and (arguments.devices or arguments.tags):
        raise InputError("--all contradicts --device and --tag. Keep one.")
    connection = {name: given.pop(name) for name in ("home", "broker", "fleet", "config") if name in given}
    return given | {"connection": Connection(**connection)}
