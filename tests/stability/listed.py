"""docs/reference.md is the list of what stays stable. This reads its tables, and the parsers' own flags."""

import importlib
import re
from pathlib import Path

from edgeq.cli import fleet
from edgeq.cli.main import COMMANDS
from edgeq.cli.options import Parser

ROOT = Path(__file__).parents[2]


def table(heading):
    """Each row under the heading as its cells, and each cell as the words that it has in backticks."""
    section = (ROOT / "docs/reference.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("| `")]
    assert rows
    return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]


def parser_flags():
    modules = {name: name for name in COMMANDS if name != "fleet"}
    modules |= {f"fleet {name}": f"fleet.{name.replace('-', '_')}" for name in fleet.SUBCOMMANDS}
    flags = {}
    for command, module in (modules | {"fleet list": "fleet.listing"}).items():
        importlib.import_module(f"edgeq.cli.{module}").configure(parser := Parser(add_help=False))
        flags[command] = [flag for action in parser._actions for flag in action.option_strings]
    return flags
