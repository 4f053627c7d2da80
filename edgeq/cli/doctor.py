"""edgeq doctor"""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

from edgeq.agent.setup.doctor import Finding
from edgeq.api.doctor import doctor
from edgeq.cli.options import add_shared, add_store_options, keywords
from edgeq.cli.output import print_json, say

EXAMPLE = "edgeq doctor"


def configure(parser: argparse.ArgumentParser) -> None:
    add_store_options(parser)
    add_shared(parser, "broker")
    parser.add_argument(
        "--report",
        metavar="FILE",
        type=Path,
        help="also run the demo, and write a .tar.gz or .json for a bug report, with nothing personal in it",
    )
    parser.add_argument(
        "--retake-profile", action="store_true", help="measure again what this CPU is good at"
    )


def _print_finding(finding: Finding) -> None:
    say(f"{finding.verdict:<8} {finding.part}: {finding.detail}")
    if finding.fix:
        say(f"{'':<8}   {finding.fix}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.json:
        checkup = doctor(**keywords(arguments))
        print_json({"ok": checkup.ok, "findings": [asdict(finding) for finding in checkup.findings]})
    else:
        checkup = doctor(**keywords(arguments), on_finding=_print_finding)
    return 0 if checkup.ok else 1
