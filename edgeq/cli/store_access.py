"""What the commands that change the store have in common."""

from __future__ import annotations

import argparse
import os
import pwd
from contextlib import suppress
from pathlib import Path

from edgeq.agent.agent import Agent
from edgeq.agent.config import SERVICE_USER
from edgeq.agent.config_loader import load_config
from edgeq.agent.events import Event, Report
from edgeq.cli.options import add_shared, device_keywords
from edgeq.cli.output import warn


def add_store_options(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "json", "config", "profile", "state-dir", "sysroot")


def log_event(event: Event) -> None:
    with suppress(OSError):  # a full disk or a closed pipe under the log must not stop the work
        warn(f"{event.get('model', 'edgeq')}: {event['message']}")


def _log_trouble(event: Event) -> None:
    if event["kind"] in ("damage", "failure"):
        log_event(event)


def open_agent(arguments: argparse.Namespace, report: Report = _log_trouble) -> Agent:
    config = load_config(**device_keywords(arguments))
    _become_service_user(config.state_dir)
    return Agent(config, report)


def _become_service_user(state_dir: Path) -> None:
    """Files that root left in the service's store would be closed to the daemon."""
    with suppress(KeyError, FileNotFoundError):
        if os.geteuid() == 0 and state_dir.stat().st_uid == (user := pwd.getpwnam(SERVICE_USER)).pw_uid:
            os.initgroups(user.pw_name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
