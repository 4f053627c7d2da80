"""The situation that decisions are made in: the profile in force and the latest reading."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from edgeq.agent.config import Config
from edgeq.agent.own_profile import path_of
from edgeq.device.probe import Probe
from edgeq.policy.building import obstacle_to_building
from edgeq.policy.pressure import assess
from edgeq.policy.profile import Profile
from edgeq.policy.profile_file import load_profile, profile_for
from edgeq.store.checksummed import Damaged, read_checksummed

FLEET_CHOICES = "choices.json"  # the profile and strategy that the fleet's operator set


def fleet_choices(state_dir: Path) -> dict[str, str]:
    """A profile of the operator's own comes with its "document". If that file has changed, none counts."""
    try:
        chosen: dict[str, str] = read_checksummed(state_dir / FLEET_CHOICES, dict)
        if (
            "document" in chosen
            and path_of(state_dir, chosen["profile"]).read_bytes() != chosen["document"].encode()
        ):
            return {}
    except (Damaged, OSError):
        return {}
    return chosen


class Monitor:
    """Its attributes are replaced whole, so any thread may read them."""

    def __init__(self, config: Config) -> None:
        self._probe = Probe(config.sysroot)
        self.snapshot = self._probe.read()
        self._read_at = time.monotonic()
        self._fleet_rules = not config.profile_flag  # --profile outranks what the fleet chose earlier
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Raises before anything is changed, so a bad edit keeps the old profile."""
        self.profile = self._profile(config)
        self.config = config
        self.conditions = assess(self.snapshot, self.profile, self._read_at)

    def obey_fleet(self) -> None:
        self._fleet_rules = True
        self.configure(self.config)

    def _profile(self, config: Config) -> Profile:
        chosen = fleet_choices(config.state_dir) if self._fleet_rules else {}
        if "document" in chosen:
            profile = load_profile(str(path_of(config.state_dir, chosen["profile"]).absolute()))
        elif reference := chosen.get("profile") or config.profile_flag:
            profile = load_profile(reference)
        else:
            folder = config.path.parent if config.path else Path()
            profile = load_profile(config.profile or profile_for(self.snapshot), folder)
        return replace(profile, strategy=chosen.get("strategy") or profile.strategy)

    def read(self) -> None:
        self.snapshot, self._read_at = self._probe.read(), time.monotonic()
        self.conditions = assess(self.snapshot, self.profile, self._read_at, self.conditions)

    def read_if_due(self) -> None:
        if time.monotonic() - self._read_at >= self.profile.poll_s:
            self.read()

    def profile_of(self, name: str) -> Profile:
        budget_ms = self.config.model(name).latency_budget_ms
        return replace(self.profile, latency_budget_ms=budget_ms) if budget_ms else self.profile

    def obstacle(self, running: bool = False) -> str | None:
        return obstacle_to_building(self.snapshot, self.conditions, self.profile, running)
