"""The fleet as Prometheus metrics. A reading that is unknown has no sample."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from edgeq.fleet.operator.devices import Device
from edgeq.fleet.wire import dig

_GAUGES = {
    "online": "1 while the device is connected",
    "duplicate_id": "1 while two devices claim this id",
    "revision": "The desired revision that is applied",
    "differences": "Ways in which the device differs from what is desired",
    "disk_free_bytes": "Free room on the store's disk",
    "disk_problem": "1 while the store's disk is full or read-only",
    "model_unapplied": "1 while the switch that was decided on fails",
    "temperature_celsius": "The sensor that governs throttling",
    "throttled": "1 while the device throttles",
    "battery_ratio": "The battery's charge",
    "memory_available_bytes": "Memory that is available",
    "model_info": "The active variant, its source's hash and its release's label",
    "model_latency_seconds": "The active variant's latency",
    "model_rate_hertz": "Inferences per second",
    "model_rate_ratio": "The share of their rate that the applications are allowed",
    "unmet_goals": "Goals for heat or battery life that cannot be met",
}
_COUNTERS = {
    "rejected_messages": "Messages not obeyed",
    "model_errors": "Calls that raised",
    "model_calls": "Calls that were answered",
    "model_reused_calls": "Calls that were answered from an earlier frame",
    "model_cpu_seconds": "CPU time of the calls",
    "model_source_cpu_seconds": "CPU time that the source would have taken for them",
    "model_energy_joules": "Energy of the calls, where a meter measured the rungs",
    "model_source_energy_joules": "Energy that the source would have taken for them",
}
# A counter, and its key under a model's `savings`.
_SAVINGS = {
    "model_calls": "calls",
    "model_reused_calls": "reused",
    "model_cpu_seconds": "cpu_s",
    "model_source_cpu_seconds": "source_cpu_s",
    "model_energy_joules": "energy_j",
    "model_source_energy_joules": "source_energy_j",
}


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


def _readings(device: Device) -> Iterator[tuple[str, dict[str, str], float | None]]:
    yield "online", {}, device.online
    yield "duplicate_id", {}, dig(device.state, bool, "duplicate_id")
    yield "revision", {}, dig(device.state, int, "revision")
    yield "differences", {}, len(device.differences)
    if device.online:  # the last words of a dead device are not a reading
        yield "disk_free_bytes", {}, dig(device.metrics, float, "disk_free_bytes")
        if "disk_problem" in device.state:
            yield "disk_problem", {}, device.disk_problem is not None
        yield "temperature_celsius", {}, device.celsius
        if (unmet := dig(device.state, dict, "unmet_goals")) is not None:
            yield "unmet_goals", {}, len(unmet)
        yield "throttled", {}, dig(device.metrics, bool, "snapshot", "thermal", "throttled")
        yield "battery_ratio", {}, _scaled(device.battery_percent, 100)
        yield (
            "memory_available_bytes",
            {},
            dig(device.metrics, float, "snapshot", "memory", "available_bytes"),
        )
    for name, model in device.models.items():
        yield (
            "model_info",
            {
                "model": name,
                "variant": model["active"] or "",
                "sha256": model["sha256"] or "",
                "label": model["label"] or "",
            },
            1,
        )
        if device.online:
            yield "model_latency_seconds", {"model": name}, _scaled(model["latency_ms"], 1000)
            yield "model_unapplied", {"model": name}, model["unapplied"] is not None
            yield "model_rate_hertz", {"model": name}, model["rate_hz"]
            figures = dig(device.metrics, dict, "models", name) or {}
            yield "model_rate_ratio", {"model": name}, dig(figures, float, "rate_scale")
            yield "model_errors_total", {"model": name}, dig(figures, float, "errors")
            for counter, key in _SAVINGS.items():
                yield f"{counter}_total", {"model": name}, dig(figures, float, "savings", key)
    for reason, count in device.rejected.items():
        yield "rejected_messages_total", {"reason": reason}, count


class _FleetCollector(Collector):
    def __init__(self, fleet: str, devices: Mapping[str, Device]) -> None:
        self._fleet, self._devices = fleet, devices

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {
            key: GaugeMetricFamily(f"edgeq_{key}", text) for key, text in _GAUGES.items()
        }
        for key, text in _COUNTERS.items():
            families[f"{key}_total"] = CounterMetricFamily(f"edgeq_{key}", text)
        for device in list(self._devices.values()):  # the session's thread may add one meanwhile
            for key, labels, value in _readings(device):
                if value is not None:
                    # JSON can carry a lone surrogate, which UTF-8 cannot.
                    labels = {name: text.encode(errors="replace").decode() for name, text in labels.items()}
                    labels |= {"fleet": self._fleet, "device": device.id}
                    families[key].add_sample(f"edgeq_{key}", labels, float(value))
        yield from families.values()


def fleet_registry(fleet: str, devices: Mapping[str, Device]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_FleetCollector(fleet, devices))
    return registry
