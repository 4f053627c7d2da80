"""The argument parser, and options that several commands share."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from edgeq.errors import InputError
from edgeq.options.declaring import Options, flag_for
from edgeq.units import Parse, above_zero

Value = TypeVar("Value")

_SHARED: dict[str, dict[str, Any]] = {
    "json": {"action": "store_true", "help": "print one JSON document on stdout"},
    "config": {"metavar": "FILE", "type": Path, "help": "the device's configuration"},
    "profile": {"metavar": "NAME|FILE", "help": "thresholds and strategy"},
    "state-dir": {"metavar": "DIR", "type": Path, "help": "where models and state are kept"},
    "broker": {"metavar": "URL", "help": "mqtt://HOST:PORT or mqtts://HOST:PORT"},
    "sysroot": {"metavar": "DIR", "type": Path, "help": "read sys/, proc/ and dev/ under DIR"},
    "data": {
        "metavar": "SAMPLES",
        "help": "arrays, CSV, a video, a dataset, or a folder of images or sounds",
    },
    "eval": {"metavar": "SAMPLES", "help": "judge on all of these, not on part of --data"},
    "metric": {"metavar": "FILE.py:FUNCTION", "help": "your own, in place of the task's"},
    "also": {
        "metavar": "MODEL",
        "type": Path,
        "action": "append",
        "help": "a smaller model with the same ports, as more rungs",
    },
    "listen": {"metavar": "[HOST:]PORT", "help": "for HTTP; 127.0.0.1:8000 unless only --frigate is given"},
    "frigate": {"metavar": "ENDPOINT", "help": "for Frigate's zmq detector: ipc:///PATH or tcp://HOST:PORT"},
    "reuse": {"action": "store_true", "help": "give an input that has hardly changed the last answer"},
    "token-file": {"metavar": "FILE", "type": Path, "help": "holds the token that HTTP clients must send"},
    "no-auth": {"action": "store_true", "help": "listen beyond this machine with no login"},
}
SERVING = ("listen", "frigate", "reuse", "token-file", "no-auth")


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(**settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See '{self.prog} --help'.".replace("?. ", "? "))


def load_command(module: str, name: str, summary: str) -> tuple[ModuleType, Parser]:
    """A command's module has EXAMPLE, configure(parser) and run(arguments)."""
    command = importlib.import_module(f"edgeq.cli.{module}")
    parser = Parser(prog=f"edgeq {name}", description=summary, epilog=f"example:\n  {command.EXAMPLE}")
    command.configure(parser)
    return command, parser


def listed(summaries: dict[str, str]) -> str:
    return "\n".join(f"  {name:<12}{summary}" for name, summary in summaries.items())


def add_shared(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **_SHARED[name])


def add_store_options(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "json", "config", "profile", "state-dir", "sysroot")


def add_options(parser: argparse.ArgumentParser, group: type[Options]) -> None:
    for name, option in sorted(group.declared().items(), key=lambda pair: not pair[1].short_flag):
        flags = filter(None, (option.short_flag, flag_for(option.keyword or name)))
        text = option.help.replace("%", "%%")
        if not option.parse:
            parser.add_argument(*flags, help=text, action="store_true")
            continue
        parser.add_argument(
            *flags,
            help=text,
            type=_checking(option.parse),
            metavar=option.metavar,
            nargs="+" if option.several else None,
            action="append" if option.repeated else "store",
        )


def _checking(parse: Callable[[str], object]) -> Callable[[str], str]:
    """The API takes the text itself. It is tried here so that a complaint names the flag."""

    def check(text: str) -> str:
        argument(parse)(text)
        return text

    return check


def argument(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Adapt a parser of ours so that argparse shows its message."""

    def adapted(text: str) -> Value:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return adapted


def positive(parse: Parse) -> Parse:
    return argument(above_zero(parse))


def keywords(arguments: argparse.Namespace, *but: str) -> dict[str, Any]:
    """The flags that were given, as the API's keywords of the same names."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    return {name: value for name, value in given.items() if name not in ("json", *but)}


def device_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("config", "profile", "state_dir", "sysroot", "broker")
    return {name: value for name, value in keywords(arguments).items() if name in names}
