"""Running a command with its models' classes patched."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import NoReturn

from edgeq.agent.config import Config
from edgeq.agent.config_loader import load_config
from edgeq.agent.consent import consent_for_found
from edgeq.agent.loop.companion import start_companion
from edgeq.client.stand_ins.settings import ANY_NAME, STARTUP_FOLDER, VARIABLE, Settings
from edgeq.errors import EdgeqError, InputError
from edgeq.files import PathName
from edgeq.terminal import printable

NO_MODEL = (
    "edgeq: '{command}' loaded no ONNX Runtime or TFLite model in Python, so it ran unchanged. "
    "(Models are seen in Python 3.10 or newer, without -E, -I or -S.)\n"
)


class NotFound(EdgeqError):
    exit_code = 127  # as a shell gives


class NotRunnable(EdgeqError):
    exit_code = 126


def execute(command: Sequence[str], *, reuse: bool = False, **device: PathName | None) -> NoReturn:
    """This process becomes the command."""
    if not command:
        raise InputError("Give the command to run, as in: edgeq exec -- python program.py")
    _require_runnable(command[0])
    reload_config = partial(load_config, **device)  # type: ignore[arg-type]
    config = reload_config()
    _require_profile(config)
    companion = start_companion(config, reload_config, NO_MODEL.format(command=printable(command[0])))
    settings = Settings(
        str(config.state_dir.absolute()),
        _flags_for_store(device, config),
        reuse,
        companion,
        config.store_quota_bytes,
        {name: consent_for_found(config, name) for name in (ANY_NAME, *config.models)},
        can_build_onnx=all(map(find_spec, ("onnx", "onnxruntime"))),
    )
    python_path = os.pathsep.join(filter(None, (str(STARTUP_FOLDER), os.environ.get("PYTHONPATH"))))
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(
            command[0], list(command), os.environ | {"PYTHONPATH": python_path, VARIABLE: settings.to_text()}
        )
    except OSError as error:
        raise NotRunnable(f"{command[0]}: cannot be run ({error.strerror}). Check its first line.") from None


def _require_runnable(program: str) -> None:
    if shutil.which(program):
        return
    if os.path.isfile(program):
        fix = f"edgeq exec -- python {shlex.quote(program)}" if program.endswith(".py") else ""
        advice = f"Write: {fix}" if fix else "Make it executable, and give its path."
        raise NotRunnable(f"{program}: is not a command. {advice}")
    raise NotFound(f"{program}: no such command. Check its name, or give its path.")


def _require_profile(config: Config) -> None:
    """A mistake in the flag is refused now, since the daemon that reads it has no voice."""
    if config.profile_flag:
        from edgeq.policy.profile_file import load_profile  # YAML is slow to import

        load_profile(config.profile_flag)


def _flags_for_store(device: dict[str, PathName | None], config: Config) -> str:
    is_chosen = device.get("state_dir") or device.get("config")
    return f" --state-dir {shlex.quote(str(config.state_dir.absolute()))}" if is_chosen else ""
