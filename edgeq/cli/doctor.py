"""edgeq doctor"""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

from edgeq.agent.setup.doctor import Finding
from edgeq.api.doctor import doctor
from edgeq.cli.options import add_shared, add_store_options, device_keywords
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


def _print_finding(finding: Finding) -> None:
    say(f"{finding.verdict:<8} {finding.part}: {finding.detail}")
    if finding.fix:
        say(f"{'':<8}   {finding.fix}")


def run(arguments: argparse.Namespace) -> int:
    device = device_keywords(arguments)
    if arguments.json:
        checkup = doctor(**device, report=arguments.report)
        print_json({"ok": checkup.ok, "findings": [asdict(finding) for finding in checkup.findings]})
    else:
        checkup = doctor(**device, report=arguments.report, on_finding=_print_finding)
    return 0 if checkup.ok else 1
