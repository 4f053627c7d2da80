"""edgeq doctor"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from edgeq.agent.config_loader import load_config
from edgeq.agent.setup.doctor import BROKEN, examine
from edgeq.cli.options import add_shared, device_keywords
from edgeq.cli.output import print_json, say
from edgeq.cli.store_access import add_store_options

EXAMPLE = "edgeq doctor"


def configure(parser: argparse.ArgumentParser) -> None:
    add_store_options(parser)
    add_shared(parser, "broker")


def run(arguments: argparse.Namespace) -> int:
    findings = []
    for finding in examine(load_config(**device_keywords(arguments))):
        findings.append(finding)
        if not arguments.json:
            say(f"{finding.verdict:<8} {finding.part}: {finding.detail}")
            if finding.fix:
                say(f"{'':<8}   {finding.fix}")
    works = all(finding.verdict != BROKEN for finding in findings)
    if arguments.json:
        print_json({"ok": works, "findings": [asdict(finding) for finding in findings]})
    return 0 if works else 1
