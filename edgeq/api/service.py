"""Installing the daemon as a service."""

from __future__ import annotations

import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from edgeq.agent.setup import service
from edgeq.api.serving import require_servable
from edgeq.device.board import is_android
from edgeq.device.sysroot import Sysroot
from edgeq.errors import InputError
from edgeq.options.declaring import flag_for
from edgeq.serve.addresses import checked_addresses


@dataclass(frozen=True)
class InstalledService:
    init: str
    files: tuple[Path, ...]  # those written
    commands: tuple[str, ...]
    started: bool  # if not, the commands are still to run on the device


@dataclass(frozen=True)
class ServeFlags:
    listen: str | None = None
    frigate: str | None = None
    reuse: bool = False
    token_file: Path | None = None
    no_auth: bool = False

    def words(self) -> list[str]:
        """Refuses what the service could not start with."""
        checked_addresses(self.listen, self.frigate, self.token_file, self.no_auth, environment={})
        require_servable(self.frigate, self.reuse)
        socket_file = self.frigate and self.frigate.partition("ipc://")[2]
        if socket_file and Path(socket_file).parent != service.RUNTIME_FOLDER:
            raise InputError(
                f"The service cannot make a socket there. Use ipc://{service.RUNTIME_FOLDER}/frigate."
            )
        token_file = self.token_file and self.token_file.absolute()
        if token_file and any(map(token_file.is_relative_to, service.HIDDEN_FROM_SERVICE)):
            raise InputError(f"The service may not read {token_file}. Put it in /etc/edgeq.")
        given = {name: value for name, value in asdict(replace(self, token_file=token_file)).items() if value}
        return [
            flag_for(name) if value is True else f"{flag_for(name)}={value}" for name, value in given.items()
        ]


def install_service(
    *, init: str | None = None, root: Path | None = None, serve: ServeFlags | None = None
) -> InstalledService:
    """`init` is "systemd" or "termux". With `root`, the files are only written, under that folder."""
    init = init or ("termux" if is_android(Sysroot()) else "systemd")
    termux = init == "termux"
    if termux and serve:
        raise InputError("Only systemd gets a service for 'edgeq serve'. Start it from your boot script.")
    serve_flags = serve.words() if serve else None
    if not root:
        (service.require_termux_services if termux else service.require_systemd)()
    installation = service.for_termux() if termux else service.for_systemd(serve_flags)
    written = service.write_files(installation, root or Path("/"))
    if not root:
        service.run_commands(installation)
        if termux:
            service.restart_under_runit()
    return InstalledService(init, tuple(written), tuple(map(shlex.join, installation.commands)), not root)
