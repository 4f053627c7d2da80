"""edgeq rollback"""

from __future__ import annotations

import argparse

from edgeq.api.models import rollback
from edgeq.cli.options import keywords
from edgeq.cli.output import say
from edgeq.cli.status import print_result
from edgeq.cli.store_access import add_stored_model, become_service_user

EXAMPLE = "edgeq rollback meter"
configure = add_stored_model


def run(arguments: argparse.Namespace) -> None:
    become_service_user(arguments)
    status = rollback(**keywords(arguments))
    if not arguments.json:
        say("Rolled back to the model that was live before.")
    print_result(status, arguments.json)
