"""edgeq service"""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeq.api.service import ServeFlags, install_service
from edgeq.cli.options import SERVING, add_shared, keywords
from edgeq.cli.output import print_json, say

EXAMPLE = "sudo /opt/edgeq/bin/edgeq service install"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["install"])
    parser.add_argument("--init", choices=["systemd", "termux"], help="found by itself")
    parser.add_argument(
        "--root", metavar="DIR", type=Path, help="only write the files, under DIR, as for an image"
    )
    parser.add_argument("--serve", action="store_true", help="also 'edgeq serve', with the flags that follow")
    add_shared(parser, *SERVING, "json")


def run(arguments: argparse.Namespace) -> None:
    flags = ServeFlags(**keywords(arguments, "action", "init", "root", "serve"))
    serve = flags if arguments.serve or flags != ServeFlags() else None
    done = install_service(init=arguments.init, root=arguments.root, serve=serve)
    if arguments.json:
        print_json({"files": list(map(str, done.files)), "commands": done.commands, "started": done.started})
        return
    for path in done.files:
        say(f"Wrote {path}")
    for command in done.commands:
        say(f"{'Ran' if done.started else 'Still to run on the device'}: {command}")
    if done.init == "termux" and done.started:
        say("runit runs it. Open a new shell before you use 'sv' on it.")
