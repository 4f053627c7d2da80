"""The device's configuration."""

from __future__ import annotations

import pwd
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgeq.policy.memory_budget import DEFAULT_BUDGET_BYTES

TYPE_CHECKING = False  # `status` comes through here, and must start fast
if TYPE_CHECKING:
    from edgeq.fleet.settings import FleetSettings
    from edgeq.runtime.backends import Backend

SYSTEM_CONFIG = Path("/etc/edgeq/config.yaml")
SERVICE_USER = "edgeq"


@dataclass(frozen=True)
class ModelConfig:
    latency_budget_ms: float | None = None
    keep_inputs: int | None = None  # None keeps some only for a model that was found in a program
    keep_every_s: float = 60.0
    min_rate_hz: float = 0.0  # no goal slows its applications below this, taken together


@dataclass(frozen=True)
class Config:
    state_dir: Path
    path: Path | None = None
    sysroot: Path | None = None
    profile: str | None = None  # the file's; None is chosen from the probe
    profile_flag: str | None = None
    memory_budget_bytes: int = DEFAULT_BUDGET_BYTES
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


def service_user_of(state_dir: Path) -> pwd.struct_passwd | None:
    """The service's user, if the store is theirs."""
    with suppress(KeyError, FileNotFoundError):
        if state_dir.stat().st_uid == (user := pwd.getpwnam(SERVICE_USER)).pw_uid:
            return user
    return None
