"""edgeq serve"""

from __future__ import annotations

import argparse
import logging

from edgeq.api.serving import serve
from edgeq.cli.options import SERVING, add_shared, keywords
from edgeq.cli.output import warn
from edgeq.cli.store_access import become_service_user

EXAMPLE = "edgeq serve --listen 127.0.0.1:8000 --frigate ipc:///tmp/cache/zmq_detector"


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, *SERVING, "config", "profile", "state-dir", "sysroot")


def run(arguments: argparse.Namespace) -> None:
    become_service_user(arguments)
    logging.basicConfig(format="%(message)s")
    serve(**keywords(arguments), tell=warn)
