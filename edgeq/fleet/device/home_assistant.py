"""Retained messages that make a device appear in Home Assistant with no set-up."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.fleet.link import Link
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import State
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import Rejected, decode, encode
from edgeq.store.location import is_local_name

_READINGS = {
    "temperature": ("snapshot.thermal.celsius", "temperature", "°C"),
    "battery": ("snapshot.battery.percent", "battery", "%"),
    "memory": ("snapshot.memory.available_bytes", "data_size", "B"),
}


def discovery(settings: FleetSettings, state: State, known: dict[str, str]) -> dict[str, bytes]:
    """Each sensor's topic and payload. `known` has the ids given so far by sensor, and gets the new ones."""
    node = f"edgeq_{settings.name}_{settings.device}"
    readings: dict[str, tuple[str, str | None, str | None]] = dict(_READINGS)
    for model in filter(is_local_name, state.models):  # a name goes into a template
        figures = f"models.get('{model}', {{}})"  # a reading may come just before its sensor is withdrawn
        readings[f"{model} variant"] = (f"{figures}.active", None, None)
        readings[f"{model} latency"] = (f"{figures}.latency_ms", "duration", "ms")
    messages = {}
    for name, (path, device_class, unit) in readings.items():
        identity = f"{node}_{name.replace(' ', '_').replace('.', '-')}"
        while name not in known and identity in known.values():  # an id has no '.', so a.b is like a-b
            identity += "_"
        sensor: dict[str, object] = {
            "name": name,
            "unique_id": known.setdefault(name, identity),
            "state_topic": settings.topic("metrics"),
            "value_template": f"{{{{ value_json.{path} | default(None) }}}}",
            "availability_topic": settings.topic("status"),
            "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
            "device": {"identifiers": [node], "name": settings.device, "sw_version": str(state.version)},
        }
        if unit:
            sensor |= {
                "device_class": device_class,
                "unit_of_measurement": unit,
                "state_class": "measurement",
            }
        messages[_topic(settings, known[name])] = json.dumps(sensor).encode()
    return messages


def _topic(settings: FleetSettings, identity: str) -> str:
    """The device has a level to itself, so that an ACL pattern can confine it."""
    return f"homeassistant/sensor/{settings.device}/{identity}/config"


class Sensors:
    """Their ids are kept on disk, so that one whose model goes while the link is down is cleared later."""

    def __init__(self, link: Link, settings: FleetSettings, folder: Path) -> None:
        self.sent: dict[str, bytes] = {}  # on this connection
        self._link, self._settings, self._path = link, settings, folder / "sensors.json"
        self._ids: dict[str, str] = {}
        with suppress(OSError, Rejected):
            self._ids = parse(dict[str, str], decode(self._path.read_bytes()).get("ids"))

    def announce(self, state: State) -> None:
        ids = dict(self._ids)
        wanted = discovery(self._settings, state, ids) if self._settings.home_assistant else {}
        self._remember(ids)
        for name, identity in ids.items():
            where = _topic(self._settings, identity)
            if self.sent.get(where) != (payload := wanted.get(where, b"")):
                self.sent[where] = payload
                self._link.publish(where, payload, True, then=partial(self._on_confirmed, name, where))

    def _on_confirmed(self, name: str, where: str) -> None:
        if not self.sent.get(where):
            self._remember({key: identity for key, identity in self._ids.items() if key != name})

    def _remember(self, ids: dict[str, str]) -> None:
        if ids != self._ids:
            self._ids = ids
            with suppress(OSError, EdgeqError):  # on a full disk they are still known until a restart
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                write_atomically(self._path, encode({"ids": ids}), 0o600)
