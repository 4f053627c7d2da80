"""Find the configuration file, and put the caller's own settings on top of it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from edgeq.agent.config import SYSTEM_CONFIG, Config
from edgeq.files import PathName
from edgeq.store.location import default_state_dir


def user_config_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "edgeq/config.yaml"


def load_config(
    config: PathName | None = None,
    profile: PathName | None = None,
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
    broker: str | None = None,
) -> Config:
    path = config or os.environ.get("EDGEQ_CONFIG")
    path = path or next(filter(os.path.exists, (user_config_path(), SYSTEM_CONFIG)), None)
    loaded = Config(default_state_dir())
    if path or broker:
        from edgeq.agent.config_file import read_config  # YAML is slow to import

        loaded = read_config(Path(path) if path else None, loaded, broker)
    return replace(
        loaded,
        state_dir=Path(state_dir or loaded.state_dir),
        sysroot=Path(sysroot) if sysroot else loaded.sysroot,
        profile_flag=os.fspath(profile) if profile else None,
    )
