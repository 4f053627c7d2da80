"""Installing the daemon as a service."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from edgeq.agent.setup import service
from edgeq.device.board import is_android
from edgeq.device.sysroot import Sysroot


@dataclass(frozen=True)
class InstalledService:
    init: str
    files: tuple[Path, ...]  # those written
    commands: tuple[str, ...]
    started: bool  # if not, the commands are still to run on the device


def install_service(*, init: str | None = None, root: Path | None = None) -> InstalledService:
    """`init` is "systemd" or "termux". With `root`, the files are only written, under that folder."""
    init = init or ("termux" if is_android(Sysroot()) else "systemd")
    termux = init == "termux"
    if not root:
        (service.require_termux_services if termux else service.require_systemd)()
    installation = service.for_termux() if termux else service.for_systemd()
    written = service.write_files(installation, root or Path("/"))
    if not root:
        service.run_commands(installation)
        if termux:
            service.restart_under_runit()
    return InstalledService(init, tuple(written), tuple(map(shlex.join, installation.commands)), not root)
