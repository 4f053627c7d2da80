"""What the commands that change the store have in common."""

from __future__ import annotations

import argparse
import os

from edgeq.agent.config import Config, service_user_of
from edgeq.agent.config_loader import load_config
from edgeq.cli.options import add_store_options, device_keywords


def add_stored_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_store_options(parser)


def become_service_user(arguments: argparse.Namespace) -> Config:
    """Files that root left in the service's store would be closed to the daemon."""
    config = load_config(**device_keywords(arguments))
    if os.geteuid() == 0 and (user := service_user_of(config.state_dir)):
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    return config
