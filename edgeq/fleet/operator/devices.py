"""What the fleet has said about itself. A device may be faulty, so nothing here trusts a type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edgeq.errors import InputError, suggest
from edgeq.fleet.actions import Document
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
    def rejected(self) -> dict[str, int]:
        counts = dig(self.state, dict, "rejected") or {}
        return {reason: dig(counts, int, reason) or 0 for reason in counts}

    @property
    def models(self) -> dict[str, Document]:
        return {
            name: {
                "sha256": dig(model, str, "sha256"),
                "active": dig(model, str, "active"),
                "latency_ms": dig(self.metrics, float, "models", name, "latency_ms")
                or dig(self.metrics, float, "models", name, "card_latency_ms"),  # no application reports
                "rate_hz": dig(self.metrics, float, "models", name, "rate_hz"),
            }
            for name, model in (dig(self.state, dict, "models") or {}).items()
        }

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
        if not any(tag in device.tags for device in devices.values()):
            raise InputError(f"No device has the tag '{tag}'. See 'edgeq fleet list'.")
    chosen = {device.id for device in devices.values() if set(tags) & set(device.tags)}.union(names)
    return sorted(chosen or devices)
