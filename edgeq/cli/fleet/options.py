"""The options that say which fleet and which devices, and the connection that they describe."""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeq.api.fleet.connection import Connection
from edgeq.cli.options import add_shared, argument
from edgeq.errors import InputError
from edgeq.fleet.operator.home import HOME_VARIABLE, default_home
from edgeq.fleet.settings import DEFAULT_FLEET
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


def add_rollout_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="which one, where there are several")


def check_targets(arguments: argparse.Namespace) -> None:
    if arguments.all and (arguments.device or arguments.tag):
        raise InputError("--all contradicts --device and --tag. Keep one.")


def connection_from(arguments: argparse.Namespace) -> Connection:
    return Connection(arguments.home, arguments.broker, arguments.fleet, arguments.config)
