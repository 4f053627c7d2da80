"""What the fleet has said about itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edgeq.errors import InputError, suggest
from edgeq.fleet.orders import RUNNING
from edgeq.fleet.reports import Metrics, ModelMetrics, ModelState, ReleaseState, State, Status
from edgeq.fleet.wire import Document

REPORTS = ("status", "state", "metrics")
NO_STATE, NO_METRICS = State(), Metrics()


@dataclass
class ListedModel(ModelState):
    release: str | None = None
    label: str | None = None
    latency_ms: float | None = None
    rate_hz: float | None = None
    errors: int | None = None

    def to_json(self) -> Document:
        return {name: value for name, value in vars(self).items() if name != "wrong"}  # that is a trouble


@dataclass
class Device:
    id: str
    status: Status = field(default_factory=Status)
    state: State = field(default_factory=lambda: NO_STATE)
    metrics: Metrics = field(default_factory=lambda: NO_METRICS)
    desired_revision: int = 0  # the operator's latest for it, where a view has looked that up

    @property
    def online(self) -> bool:
        return self.status.online

    @property
    def celsius(self) -> float | None:
        return self.metrics.snapshot.thermal.celsius

    @property
    def battery_percent(self) -> float | None:
        return self.metrics.snapshot.battery.percent

    @property
    def taken_revision(self) -> int:
        """The device has this one, though a release of it may still be on its way."""
        return max(self.state.revision, self.state.settings_revision)

    def release(self, identity: str) -> ReleaseState:
        return self.state.releases.get(identity) or ReleaseState()

    @property
    def differences(self) -> list[str]:
        """How it differs from what is desired, and why."""
        found = []
        if self.desired_revision > self.taken_revision:
            found.append(
                "It has not applied the latest desired state."
                if self.online
                else "Changes wait for its return."
            )
        for identity in self.state.desired_releases:
            if (record := self.release(identity)).status not in RUNNING:
                what = f"{record.name or 'release'} {record.label or identity}"
                found.append(f"{what}: {record.status or 'waiting'}. {record.message}".strip())
        return [*found, *self.state.unmet_settings.values()]

    @property
    def missing_models(self) -> list[str]:
        """Those that were deployed to it, and that it does not run in any release."""
        names = (self.release(identity).name for identity in self.state.desired_releases)
        return [name for name in names if name and name not in self.state.models]

    @property
    def troubles(self) -> list[str]:
        """What is wrong on it, whatever is desired."""
        found = [f"Its disk is {self.state.disk_problem}."] if self.state.disk_problem else []
        found += [f"It has no model '{name}'." for name in self.missing_models]
        for name, model in self.models.items():
            if model.unapplied:
                found.append(f"{name} cannot switch to {model.unapplied}.")
            if model.errors and model.rate_hz is not None and model.latency_ms is None:
                found.append(f"The application's calls of {name} are failing.")
            found += [f"{name}: {finding.message}" for finding in model.wrong]
        goals = self.state.unmet_goals or {}
        return found + [f"The goal '{key}' cannot be met. {why}" for key, why in goals.items()]

    @property
    def models(self) -> dict[str, ListedModel]:
        running = {each.name: key for key, each in self.state.releases.items() if each.status in RUNNING}
        models = {}
        for name, model in self.state.models.items():
            figures, listed = self.metrics.models.get(name) or ModelMetrics(), ListedModel(**vars(model))
            listed.release, listed.label = running.get(name), self.release(running.get(name, "")).label
            # The card's stands in where no application reports, but must not hide one that fails.
            listed.latency_ms = figures.latency_ms or (None if figures.errors else figures.card_latency_ms)
            listed.rate_hz, listed.errors = figures.rate_hz, figures.errors
            models[name] = listed
        return models

    def to_json(self) -> Document:
        return {
            "id": self.id,
            "online": self.online,
            "tags": self.state.tags,
            "version": self.state.version,
            "profile": self.state.profile,
            "revision": self.state.revision,
            "duplicate_id": self.state.duplicate_id,
            "celsius": self.celsius,
            "battery_percent": self.battery_percent,
            "disk_free_bytes": self.metrics.disk_free_bytes,
            "disk_problem": self.state.disk_problem,
            "differences": self.differences,
            "troubles": self.troubles,
            "models": {name: model.to_json() for name, model in self.models.items()},
        }


def select(devices: Mapping[str, Device], names: Sequence[str], tags: Sequence[str]) -> list[str]:
    """The named devices and those with any of the tags; with neither, all."""
    if not devices:
        raise InputError(
            "No device has reported to this fleet. Check --broker and --fleet, and start a device."
        )
    for name in names:
        if name not in devices:
            hint = suggest(name, sorted(devices)) if len(devices) <= 12 else "See 'edgeq fleet list'."
            raise InputError(f"No device is called '{name}'. {hint}")
    for tag in tags:
        if not any(tag in device.state.tags for device in devices.values()):
            raise InputError(f"No device has the tag '{tag}'. See 'edgeq fleet list'.")
    chosen = {device.id for device in devices.values() if set(tags) & set(device.state.tags)}.union(names)
    return sorted(chosen or devices)


def standing_tags(names: Sequence[str], tags: Sequence[str]) -> tuple[str, ...] | None:
    """What is sent to tags, or to all, holds for later devices too."""
    return None if names and not tags else tuple(tags)
