"""What the commands that change the store have in common."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress
from typing import Any

from edgeq.agent.config import Config, service_user_of
from edgeq.agent.config_loader import load_config
from edgeq.agent.events import Event
from edgeq.api.device import Status
from edgeq.cli.options import add_shared
from edgeq.cli.output import warn
from edgeq.cli.status import print_status


def add_store_options(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "json", "config", "profile", "state-dir", "sysroot")


def log_event(event: Event) -> None:
    with suppress(OSError):  # a full disk or a closed pipe under the log must not stop the work
        warn(f"{event.get('model', 'edgeq')}: {event['message']}")


def print_result(status: Status, as_json: bool) -> None:
    for note in status.notes:
        warn(note)
    print_status(status.to_json(), as_json)


def become_service_user(**device: Any) -> Config:
    """Files that root left in the service's store would be closed to the daemon."""
    config = load_config(**device)
    if os.geteuid() == 0 and (user := service_user_of(config.state_dir)):
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    return config
