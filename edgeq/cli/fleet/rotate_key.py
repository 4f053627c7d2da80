from __future__ import annotations

import argparse
from dataclasses import replace

from edgeq.cli.fleet.options import add_connection, operating
from edgeq.cli.fleet.outcomes import report
from edgeq.cli.fleet.send import add_timeout
from edgeq.cli.output import say
from edgeq.fleet.operator.commanding import plan_command, run_command

EXAMPLE = "edgeq fleet rotate-key"


def configure(parser: argparse.ArgumentParser) -> None:
    add_timeout(parser)
    add_connection(parser)


def run(arguments: argparse.Namespace) -> None:
    with operating(arguments) as operator, operator.home.exclusive():
        operator = replace(operator, signer=operator.signer.successor(operator.session.fleet))
        operator.home.write_signer(operator.signer)
        # Any order under the new key retires the old one, so send a harmless one now.
        online = [device.id for device in operator.session.devices.values() if device.online]
        change = plan_command(operator, online, ["probe"], arguments.timeout, "rotate-key")
        outcomes = run_command(operator, change)
    report(change, outcomes, arguments.json)
    if not arguments.json:
        say(f"The key is now {operator.signer.public_key}. Back up {operator.home.key_file}.")
        say("Other devices change over with the next order that they get.")
