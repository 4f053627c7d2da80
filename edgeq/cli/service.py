"""edgeq service"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from edgeq.agent.setup import service
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, say
from edgeq.device.board import read_board
from edgeq.device.sysroot import Sysroot

EXAMPLE = "sudo /opt/edgeq/bin/edgeq service install"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["install"])
    parser.add_argument("--init", choices=["systemd", "termux"], help="found by itself")
    parser.add_argument(
        "--root", metavar="DIR", type=Path, help="only write the files, under DIR, as for an image"
    )
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    termux = arguments.init == "termux" if arguments.init else read_board(Sysroot())[1] == "android"
    if not arguments.root:
        (service.require_termux_services if termux else service.require_systemd)()
    installation = service.for_termux() if termux else service.for_systemd()
    written = service.write_files(installation, arguments.root or Path("/"))
    if not arguments.root:
        service.run_commands(installation)
    commands = [shlex.join(command) for command in installation.commands]
    if arguments.json:
        print_json({"files": list(map(str, written)), "commands": commands, "started": not arguments.root})
        return
    for path in written:
        say(f"Wrote {path}")
    for command in commands:
        say(f"{'Still to run on the device' if arguments.root else 'Ran'}: {command}")
