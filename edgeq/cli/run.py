"""edgeq run"""

from __future__ import annotations

import argparse
import logging
from contextlib import suppress

from edgeq.agent.agent import Agent
from edgeq.agent.config_loader import load_config
from edgeq.agent.events import Event
from edgeq.agent.loop.daemon import Daemon, run_once
from edgeq.cli.options import add_shared, add_store_options, device_keywords
from edgeq.cli.output import warn
from edgeq.cli.status import print_status
from edgeq.cli.store_access import become_service_user

EXAMPLE = "edgeq run --profile battery --broker mqtt://localhost:1883"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="probe, decide, report and exit")
    add_store_options(parser)
    add_shared(parser, "broker")


def _log_event(event: Event) -> None:
    with suppress(OSError):  # a full disk or a closed pipe under the log must not stop the work
        warn(f"{event.get('model', 'edgeq')}: {event['message']}")


def _log_trouble(event: Event) -> None:
    if event["kind"] in ("damage", "failure"):
        _log_event(event)


def run(arguments: argparse.Namespace) -> None:
    config = become_service_user(arguments)
    if arguments.once:
        status = run_once(Agent(config, _log_trouble))
        if status["daemon"]:
            warn("A daemon runs on this store, so this is its decision, by its own profile and sensors.")
        print_status(status, arguments.json)
        return
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeq.fleet").setLevel(logging.INFO)  # connections and releases
    agent = Agent(config, _log_event)
    _log_event(
        {"message": f"Starting on {agent.store.root} with the profile '{agent.monitor.profile.name}'."}
    )
    Daemon(agent, lambda: load_config(**device_keywords(arguments))).run()
