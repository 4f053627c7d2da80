"""Installing the daemon as a service: the files to write, then the commands to run."""

from __future__ import annotations

import grp
import os
import pwd
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeq.agent.config import SERVICE_USER, SYSTEM_CONFIG
from edgeq.bundled import bundled_folder
from edgeq.errors import EdgeqError, InputError
from edgeq.files import write_atomically

DEVICE_GROUPS = ("video", "render", "plugdev", "i2c")
HIDDEN_FROM_SERVICE = ("/home", "/root", "/tmp")  # by ProtectHome and PrivateTmp
RUNTIME_FOLDER = Path("/run/edgeq")  # where the service can make a socket that others see
TERMUX_PREFIX = "/data/data/com.termux/files/usr"
RUNIT_SERVICE = "var/service/edgeq"
RUNIT_PATIENCE_S = 20.0  # it looks for new services every five seconds


@dataclass(frozen=True)
class File:
    path: Path
    content: str
    mode: int = 0o644
    keep_existing: bool = False


@dataclass(frozen=True)
class Installation:
    files: list[File]
    commands: list[list[str]]


def _template(name: str) -> str:
    return (bundled_folder("systemd") / name).read_text()


def _quoted(word: str) -> str:
    """For a unit's command line."""
    if not word.isprintable():
        raise InputError(f"{word!r} holds a control character, which a unit cannot. Remove it.")
    return '"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%").replace("$", "$$") + '"'


def _serve_unit(unit: str, flags: Sequence[str]) -> str:
    """The daemon's own, with the same user and sandbox."""
    unit = re.sub(r"^(ExecReload|WatchdogSec)=.*\n", "", unit, flags=re.MULTILINE)
    for old, new in {
        "keeps the application on the best model for the moment": "serves the store's models",
        "After=local-fs.target": "After=edgeq.service network.target",
        "Type=notify": f"Type=exec\nRuntimeDirectory={RUNTIME_FOLDER.name}\nRuntimeDirectoryPreserve=yes",
        "edgeq run": " ".join(["edgeq serve", *map(_quoted, flags)]),
        "AF_INET6": "AF_INET6 AF_NETLINK",  # ZeroMQ lists the network's interfaces
    }.items():
        unit = unit.replace(old, new)
    return unit


def for_systemd(serve_flags: Sequence[str] | None = None) -> Installation:
    """With `serve_flags`, `edgeq serve` gets a unit too."""
    units = {
        "edgeq": _template("edgeq.service").replace(
            "/usr/bin/env edgeq", f"{_quoted(sys.executable)} -m edgeq"
        )
    }
    if serve_flags is not None:
        units["edgeq-serve"] = _serve_unit(units["edgeq"], serve_flags)
    commands = []
    if SERVICE_USER not in {user.pw_name for user in pwd.getpwall()}:
        home = ["--home-dir", "/var/lib/edgeq", "--no-create-home", "--shell", "/usr/sbin/nologin"]
        commands.append(["useradd", "--system", "--user-group", *home, SERVICE_USER])
    if groups := [group.gr_name for group in grp.getgrall() if group.gr_name in DEVICE_GROUPS]:
        commands.append(["usermod", "--append", "--groups", ",".join(groups), SERVICE_USER])
    commands += [
        ["systemctl", "daemon-reload"],
        *(["systemctl", verb, *units] for verb in ("enable", "restart")),
    ]
    config = File(SYSTEM_CONFIG, _template("config.yaml"), keep_existing=True)
    files = [File(Path(f"/etc/systemd/system/{name}.service"), unit) for name, unit in units.items()]
    return Installation([*files, config], commands)


def _termux_prefix() -> Path:
    return Path(os.environ.get("PREFIX") or TERMUX_PREFIX)


def for_termux() -> Installation:
    prefix = _termux_prefix()
    service, boot = prefix / RUNIT_SERVICE, Path.home() / ".termux/boot/edgeq"
    # runsv looks for the log's script only once, as soon as it sees the service.
    templates = {service / "log/run": "log", service / "run": "run", boot: "boot"}
    files = []
    for path, name in templates.items():
        text = _template(f"termux/{name}").replace(TERMUX_PREFIX, str(prefix))
        text = text.replace("exec edgeq", f"exec {shlex.quote(sys.executable)} -m edgeq")
        files.append(File(path, text, 0o755))
    # The boot script starts runit and takes the wake lock.
    return Installation(files, [["sh", str(boot)]])


def restart_under_runit() -> None:
    """By its full path: a shell from before termux-services was installed has no SVDIR."""
    command = ["sv", "restart", str(_termux_prefix() / RUNIT_SERVICE)]
    deadline = time.monotonic() + RUNIT_PATIENCE_S
    while (done := subprocess.run(command, check=False, capture_output=True, errors="replace")).returncode:
        if time.monotonic() > deadline:
            raise EdgeqError(
                f"runit does not run the service ({(done.stdout or done.stderr).strip()}). "
                "Open a new shell, which starts runit, then run this again."
            )
        time.sleep(0.2)


def require_systemd() -> None:
    if not Path("/run/systemd/system").is_dir():
        raise InputError("systemd is not running here. Have your supervisor start 'edgeq run'.")
    if os.geteuid() != 0:
        raise InputError(
            f"Installing a service needs root. Run 'sudo {sys.executable} -m edgeq service install'."
        )
    for path in (Path(sys.executable), Path(sys.executable).resolve(), Path(__file__)):
        if any(path.is_relative_to(folder) for folder in HIDDEN_FROM_SERVICE):
            raise InputError(
                f"The service may not read {path}. Install edgeq in /opt/edgeq and run it from there."
            )


def require_termux_services() -> None:
    if not (_termux_prefix() / "etc/profile.d/start-services.sh").exists():
        raise InputError("runit is missing. Run 'pkg install termux-services', then this again.")


def write_files(installation: Installation, root: Path) -> list[Path]:
    written = []
    for file in installation.files:
        path = root / file.path.relative_to("/")
        if not (file.keep_existing and path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, file.content.encode(), file.mode)
            written.append(path)
    return written


def run_commands(installation: Installation) -> None:
    for command in installation.commands:
        if code := subprocess.run(command, check=False, stdout=sys.stderr).returncode:
            raise EdgeqError(
                f"'{shlex.join(command)}' failed with code {code}. Fix that, then run this again."
            )
