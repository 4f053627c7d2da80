"""edgeq remove"""

from __future__ import annotations

import argparse

from edgeq.api.models import remove
from edgeq.cli.options import keywords
from edgeq.cli.output import print_json, say, warn
from edgeq.cli.store_access import add_stored_model, become_service_user

EXAMPLE = "edgeq remove meter"
configure = add_stored_model


def run(arguments: argparse.Namespace) -> None:
    become_service_user(arguments)
    warn(*remove(**keywords(arguments)))
    if arguments.json:
        print_json({"removed": arguments.name})
    else:
        say(f"Removed '{arguments.name}', with its variants and samples.")
