"""The device's configuration: a file, with the command line on top."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeq.store.location import default_state_dir

TYPE_CHECKING = False  # `status` comes through here, and must start fast
if TYPE_CHECKING:
    from edgeq.fleet.settings import FleetSettings
    from edgeq.runtime.backends import Backend

SYSTEM_CONFIG = Path("/etc/edgeq/config.yaml")
SERVICE_USER = "edgeq"


@dataclass(frozen=True)
class ModelConfig:
    latency_budget_ms: float | None = None
    keep_inputs: int = 0
    keep_every_s: float = 60.0


@dataclass(frozen=True)
class Config:
    state_dir: Path
    path: Path | None = None
    sysroot: Path | None = None
    profile: str | None = None  # the file's; None is chosen from the probe
    profile_flag: str | None = None
    memory_budget_bytes: int = 512_000_000
    store_quota_bytes: int = 2_000_000_000
    job_memory_bytes: int | None = None  # None follows what is available
    job_time_s: float = 6 * 3600
    job_low_priority: bool = True
    trial_time_s: float = 120.0  # for one back end on one variant; an NPU's first run is slow
    after_switch: tuple[str, ...] = ()
    share_with_group: bool = False
    gpu: bool | None = None
    delegates: tuple[Backend, ...] = ()
    models: dict[str, ModelConfig] = field(default_factory=dict)
    fleet: FleetSettings | None = None

    def model(self, name: str) -> ModelConfig:
        return self.models.get(name) or ModelConfig()


def user_config_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "edgeq/config.yaml"


def load_config(arguments: Namespace) -> Config:
    """Reads whichever of config, profile, state_dir, sysroot and broker the command has."""
    given = vars(arguments)
    path = given.get("config") or os.environ.get("EDGEQ_CONFIG")
    path = path or next(filter(os.path.exists, (user_config_path(), SYSTEM_CONFIG)), None)
    config = Config(default_state_dir())
    if path or given.get("broker"):
        from edgeq.agent.config_file import read_config

        config = read_config(Path(path) if path else None, config, given.get("broker"))
    return replace(
        config,
        state_dir=given.get("state_dir") or config.state_dir,
        sysroot=given.get("sysroot") or config.sysroot,
        profile_flag=given.get("profile"),
    )
