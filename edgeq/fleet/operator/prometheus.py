"""The fleet as Prometheus metrics. A reading that is unknown has no sample."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector, CollectorRegistry

from edgeq.fleet.operator.devices import NO_STATE, Device
from edgeq.fleet.reports import ModelMetrics

# A name, which for a counter ends in _total; its help; its value; and any labels beyond the device's.
Reading = tuple[str, str, float | None, dict[str, str]]
# Counters, by their key under a model's `savings`.
_SAVINGS = {
    "calls": ("calls", "Calls that were answered"),
    "reused": ("reused_calls", "Calls that were answered from an earlier frame"),
    "cpu_s": ("cpu_seconds", "CPU time of the calls"),
    "source_cpu_s": ("source_cpu_seconds", "CPU time that the source would have taken for them"),
    "energy_j": ("energy_joules", "Energy of the calls, where a meter measured the rungs"),
    "source_energy_j": ("source_energy_joules", "Energy that the source would have taken for them"),
}


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


def _readings(device: Device) -> Iterator[Reading]:
    state = device.state
    yield "online", "1 while the device is connected", device.online, {}
    yield "differences", "Ways in which the device differs from what is desired", len(device.differences), {}
    if state is not NO_STATE:
        yield "duplicate_id", "1 while two devices claim this id", state.duplicate_id, {}
        yield "revision", "The desired revision that is applied", state.revision, {}
        yield "missing_models", "Deployed models that it runs in no release", len(device.missing_models), {}
    for name, model in device.models.items():
        texts = {"model": name, "variant": model.active, "sha256": model.sha256, "label": model.label}
        labels = {key: text or "" for key, text in texts.items()}
        yield "model_info", "The active variant, its source's hash and its release's label", 1, labels
    for reason, count in state.rejected.items():
        yield "rejected_messages_total", "Messages not obeyed", count, {"reason": reason}
    if device.online:  # the last words of a dead device are not a reading
        yield from _live_readings(device)


def _live_readings(device: Device) -> Iterator[Reading]:
    state, snapshot = device.state, device.metrics.snapshot
    yield "disk_free_bytes", "Free room on the store's disk", device.metrics.disk_free_bytes, {}
    if state.protocol >= 2:
        yield "disk_problem", "1 while the store's disk is full or read-only", bool(state.disk_problem), {}
    if state.unmet_goals is not None:
        yield "unmet_goals", "Goals for heat or battery life that cannot be met", len(state.unmet_goals), {}
    yield "temperature_celsius", "The sensor that governs throttling", device.celsius, {}
    yield "throttled", "1 while the device throttles", snapshot.thermal.throttled, {}
    yield "battery_ratio", "The battery's charge", _scaled(device.battery_percent, 100), {}
    yield "memory_available_bytes", "Memory that is available", snapshot.memory.available_bytes, {}
    for name, model in device.models.items():
        figures, own = device.metrics.models.get(name) or ModelMetrics(), {"model": name}
        yield "model_latency_seconds", "The active variant's latency", _scaled(model.latency_ms, 1000), own
        yield "model_unapplied", "1 while the switch that was decided on fails", bool(model.unapplied), own
        yield "model_rate_hertz", "Inferences per second", model.rate_hz, own
        yield (
            "model_rate_ratio",
            "The share of their rate that the applications are allowed",
            figures.rate_scale,
            own,
        )
        yield "model_errors_total", "Calls that raised", model.errors, own
        for key, (counter, text) in _SAVINGS.items():
            yield f"model_{counter}_total", text, figures.savings.get(key), own


class _FleetCollector(Collector):
    def __init__(self, fleet: str, devices: Mapping[str, Device]) -> None:
        self._fleet, self._devices = fleet, devices

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for device in list(self._devices.values()):  # the session's thread may add one meanwhile
            for key, text, value, labels in _readings(device):
                if key not in families:
                    kind = "counter" if key.endswith("_total") else "gauge"
                    families[key] = Metric(f"edgeq_{key.removesuffix('_total')}", text, kind)
                if value is not None:
                    # JSON can carry a lone surrogate, which UTF-8 cannot.
                    labels = {name: label.encode(errors="replace").decode() for name, label in labels.items()}
                    labels |= {"fleet": self._fleet, "device": device.id}
                    families[key].add_sample(f"edgeq_{key}", labels, float(value))
        yield from families.values()


def fleet_registry(fleet: str, devices: Mapping[str, Device]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_FleetCollector(fleet, devices))
    return registry
