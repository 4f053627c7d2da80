"""What the fleet has said about itself. A device may be faulty, so nothing here trusts a type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edgeq.errors import InputError, suggest
from edgeq.fleet.actions import Document
from edgeq.fleet.orders import RUNNING
from edgeq.fleet.wire import dig

REPORTS = ("status", "state", "metrics")
_LISTED_READINGS = {
    "thermal": ("celsius", "throttled"),
    "battery": ("percent",),
    "memory": ("available_bytes",),
}


@dataclass
class Device:
    id: str
    status: Document = field(default_factory=dict)
    state: Document = field(default_factory=dict)
    metrics: Document = field(default_factory=dict)
    desired_revision: int = 0  # the operator's latest for it, where a view has looked that up

    @property
    def online(self) -> bool:
        return self.status.get("online") is True

    @property
    def tags(self) -> list[str]:
        return [tag for tag in dig(self.state, list, "tags") or [] if isinstance(tag, str)]

    @property
    def celsius(self) -> float | None:
        return dig(self.metrics, float, "snapshot", "thermal", "celsius")

    @property
    def battery_percent(self) -> float | None:
        return dig(self.metrics, float, "snapshot", "battery", "percent")

    @property
    def revision(self) -> int:
        return dig(self.state, int, "revision") or 0

    @property
    def protocol(self) -> int:
        return dig(self.state, int, "protocol") or 1

    @property
    def taken_revision(self) -> int:
        """The device has this one, though a release of it may still be on its way."""
        return max(self.revision, dig(self.state, int, "settings_revision") or 0)

    @property
    def disk_problem(self) -> str | None:
        return dig(self.state, str, "disk_problem")

    def release_status(self, identity: str) -> str | None:
        return dig(self.state, str, "releases", identity, "status")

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
        for identity in dig(self.state, list, "desired_releases") or []:
            record = dig(self.state, dict, "releases", str(identity))
            if (status := dig(record, str, "status") or "waiting") not in RUNNING:
                name, label, message = (dig(record, str, key) for key in ("name", "label", "message"))
                found.append(f"{name or 'release'} {label or identity}: {status}. {message or ''}".strip())
        return found + [str(why) for why in (dig(self.state, dict, "unmet_settings") or {}).values()]

    @property
    def troubles(self) -> list[str]:
        """What is wrong on it, whatever is desired."""
        found = [f"Its disk is {self.disk_problem}."] if self.disk_problem else []
        for name, model in self.models.items():
            if model["unapplied"]:
                found.append(f"{name} cannot switch to {model['unapplied']}.")
            if model["errors"] and model["rate_hz"] is not None and model["latency_ms"] is None:
                found.append(f"The application's calls of {name} are failing.")
            for finding in dig(self.state, list, "models", name, "wrong") or []:
                found.append(f"{name}: {dig(finding, str, 'message')}")
        for key, why in (dig(self.state, dict, "unmet_goals") or {}).items():
            found.append(f"The goal '{key}' cannot be met. {why}")
        return found

    @property
    def rejected(self) -> dict[str, int]:
        counts = dig(self.state, dict, "rejected") or {}
        return {reason: dig(counts, int, reason) or 0 for reason in counts}

    @property
    def models(self) -> dict[str, Document]:
        records = dig(self.state, dict, "releases") or {}
        running = {
            dig(each, str, "name"): key
            for key, each in records.items()
            if dig(each, str, "status") in RUNNING
        }
        models = {}
        for name, model in (dig(self.state, dict, "models") or {}).items():
            figures, release = dig(self.metrics, dict, "models", name), running.get(name)
            latency_ms, errors = dig(figures, float, "latency_ms"), dig(figures, int, "errors")
            models[name] = {
                **{key: dig(model, str, key) for key in ("sha256", "active", "pinned", "unapplied")},
                "release": release,
                "label": dig(records.get(release), str, "label"),
                # The card's stands in where no application reports, but must not hide one that fails.
                "latency_ms": latency_ms or (None if errors else dig(figures, float, "card_latency_ms")),
                "rate_hz": dig(figures, float, "rate_hz"),
                "errors": errors,
            }
        return models

    def distrusts(self, keys: Sequence[str]) -> bool:
        trusted = dig(self.state, list, "keys")
        return trusted is not None and not any(key in trusted for key in keys)

    def to_json(self) -> Document:
        return {
            "id": self.id,
            "online": self.online,
            "tags": self.tags,
            "version": dig(self.state, str, "version"),
            "profile": dig(self.state, str, "profile"),
            "revision": self.revision,
            "duplicate_id": self.state.get("duplicate_id") is True,
            "celsius": self.celsius,
            "battery_percent": self.battery_percent,
            "disk_free_bytes": dig(self.metrics, int, "disk_free_bytes"),
            "disk_problem": self.disk_problem,
            "differences": self.differences,
            "troubles": self.troubles,
            "models": self.models,
        }


def drop_details(report: Document) -> None:
    """Drop what no view of many devices shows: cards and detailed readings are most of the bytes."""
    for model in (dig(report, dict, "models") or {}).values():
        if isinstance(model, dict):
            model.pop("variants", None)
    report.pop("hardware", None)
    if snapshot := dig(report, dict, "snapshot"):
        report["snapshot"] = {
            part: {key: values.get(key) for key in keys}
            for part, keys in _LISTED_READINGS.items()
            if isinstance(values := snapshot.get(part), dict)
        }


@dataclass(frozen=True)
class Targets:
    devices: list[str]
    standing_tags: list[str] | None = None  # also for later devices with these tags; for all, if empty


def select(devices: Mapping[str, Device], names: Sequence[str], tags: Sequence[str]) -> Targets:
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
        if not any(tag in device.tags for device in devices.values()):
            raise InputError(f"No device has the tag '{tag}'. See 'edgeq fleet list'.")
    chosen = {device.id for device in devices.values() if set(tags) & set(device.tags)}.union(names)
    return Targets(sorted(chosen or devices), None if names and not tags else list(tags))
