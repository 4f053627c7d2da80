"""Retained messages that make a device appear in Home Assistant with no set-up."""

from __future__ import annotations

import json

from edgeq.fleet.actions import Document
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import topic
from edgeq.store.location import is_local_name

_READINGS = {
    "temperature": ("snapshot.thermal.celsius", "temperature", "°C"),
    "battery": ("snapshot.battery.percent", "battery", "%"),
    "memory": ("snapshot.memory.available_bytes", "data_size", "B"),
}


def discovery(settings: FleetSettings, state: Document) -> dict[str, bytes]:
    """Each sensor's topic and payload."""
    node = f"edgeq_{settings.name}_{settings.device}"
    readings: dict[str, tuple[str, str | None, str | None]] = dict(_READINGS)
    for model in filter(is_local_name, state.get("models", {})):  # a name goes into a template
        figures = f"models.get('{model}', {{}})"  # a reading may come just before its sensor is withdrawn
        readings[f"{model} variant"] = (f"{figures}.active", None, None)
        readings[f"{model} latency"] = (f"{figures}.latency_ms", "duration", "ms")
    messages = {}
    for name, (path, device_class, unit) in readings.items():
        key = name.replace(" ", "_").replace(".", "-")
        sensor: Document = {
            "name": name,
            "unique_id": f"{node}_{key}",
            "state_topic": topic(settings.name, settings.device, "metrics"),
            "value_template": f"{{{{ value_json.{path} | default(None) }}}}",
            "availability_topic": topic(settings.name, settings.device, "status"),
            "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
            "device": {
                "identifiers": [node],
                "name": settings.device,
                "sw_version": str(state.get("version")),
            },
        }
        if unit:
            sensor |= {
                "device_class": device_class,
                "unit_of_measurement": unit,
                "state_class": "measurement",
            }
        # The id has a level to itself, so that an ACL pattern can confine it.
        messages[f"homeassistant/sensor/{settings.device}/{node}_{key}/config"] = json.dumps(sensor).encode()
    return messages
