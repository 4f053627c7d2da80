"""The `fleet:` section of a configuration, for a device and for an operator alike."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeq.documents import Section
from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.fleet.wire import parse_name, topic
from edgeq.units import between, one_of, parse_bytes, parse_flag, parse_seconds

DEFAULT_FLEET = "default"
PASSWORD_VARIABLE = "EDGEQ_MQTT_PASSWORD"

_URL = re.compile(
    r"(?:(mqtts?)://)?(\[[0-9a-f:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(\d{1,5}))?/?", re.I
)
_PUBLIC_KEY = re.compile(r"ed25519:[A-Za-z0-9+/]{43}=")


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool = False

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


@dataclass(frozen=True)
class FleetSettings:
    brokers: tuple[Broker, ...]  # nodes of one cluster; any of them will do
    device: str
    name: str = DEFAULT_FLEET
    tags: tuple[str, ...] = ()
    trusted_keys: tuple[str, ...] = ()
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    protocol: str = "3.1.1"
    subscribe_qos: int = 0  # delivery rests on ids and retries, and QoS 1 costs clusters dearly
    keepalive_s: int = 120
    metrics_interval_s: float = 15.0  # between the readings that the daemon offers
    metrics_heartbeat_s: float = 600.0  # after which one is sent though nothing has moved
    metrics_bytes_per_day: int = 600_000
    max_transfer_bytes: int = 512_000_000
    home_assistant: bool = False

    def topic(self, kind: str) -> str:
        return topic(self.name, self.device, kind)


def parse_broker(text: str) -> Broker:
    if "@" in text:  # never echoed: it holds a password
        raise InputError(
            f"A URL cannot hold a password. Set 'username', and 'password_file' or {PASSWORD_VARIABLE}."
        )
    match = _URL.fullmatch(text.strip())
    if not match or not 0 < int(match[3] or 1) < 65536:
        raise InputError(f"'{text[:80]}' is not a broker. Write mqtt://HOST:PORT or mqtts://HOST:PORT.")
    tls = (match[1] or "").lower() == "mqtts"
    return Broker(match[2].strip("[]"), int(match[3] or (8883 if tls else 1883)), tls)


def _parse_public_key(text: str) -> str:
    if not _PUBLIC_KEY.fullmatch(text.strip()):  # never echoed: it may be the private key
        raise InputError("this is not a public key. Copy the 'ed25519:...' that 'edgeq fleet init' prints.")
    return text.strip()


# Each key that takes one value, with its field and its parser.
_VALUES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "name": ("name", parse_name),
    "username": ("username", str),
    "protocol": ("protocol", one_of("3.1.1", "5", "5.0")),
    "subscribe_qos": ("subscribe_qos", lambda text: int(one_of("0", "1")(text))),
    "keepalive": ("keepalive_s", lambda text: round(between(5, 65535, parse_seconds)(text))),
    "metrics_interval": ("metrics_interval_s", parse_seconds),
    "metrics_heartbeat": ("metrics_heartbeat_s", parse_seconds),
    "metrics_per_day": ("metrics_bytes_per_day", parse_bytes),
    "max_transfer": ("max_transfer_bytes", parse_bytes),
    "home_assistant": ("home_assistant", parse_flag),
}
_FILES = ("password_file", "ca_file", "cert_file", "key_file")
_KEYS = ("broker", "device", "tags", "trusted_keys", *_FILES, *_VALUES)


def _host_name() -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", os.uname().nodename).strip("-_")[:64] or "device"


def read_fleet_settings(section: Section, broker: str | None) -> FleetSettings | None:
    """`broker` overrides the section's. None means that there is no broker."""
    if "password" in section:
        raise section.error(
            "password", f"a password cannot go here. Use 'password_file' or {PASSWORD_VARIABLE}."
        )
    section.allow(*_KEYS)

    def beside_config(text: str) -> Path:
        path = Path(section.origin).absolute().parent / os.path.expanduser(text)
        require_file(path)
        return path

    brokers = section.each("broker", parse_broker)
    values = dict(_VALUES, **{key: (key, beside_config) for key in _FILES})
    defaults = vars(FleetSettings)
    given = {name: section.get(key, parse, defaults[name]) for key, (name, parse) in values.items()}
    settings = FleetSettings(
        brokers=tuple(brokers if broker is None else map(parse_broker, broker.split(","))),
        device=section.get("device", parse_name, None) or _host_name(),
        tags=tuple(section.each("tags", parse_name)),
        trusted_keys=tuple(section.each("trusted_keys", _parse_public_key)),
        **given,
    )
    if not settings.brokers:
        return None
    if settings.key_file and not settings.cert_file:
        raise section.error("key_file", "'key_file' needs its certificate. Add 'cert_file'.")
    if settings.password_file and not settings.username:
        raise section.error("password_file", "a password needs a user. Add 'username'.")
    for key in ("ca_file", "cert_file"):
        if key in section and not all(each.tls for each in settings.brokers):
            raise section.error(key, f"'{key}' is set but the broker has no TLS. Use mqtts://, or remove it.")
    return settings
