"""From nothing to a fleet: the key, a Mosquitto configuration, and a folder to copy to each device.

Running it again adds devices. It replaces no key, password or file that someone may have edited.
"""

from __future__ import annotations

import getpass
import hashlib
import ipaddress
import os
import secrets
import subprocess
from base64 import b64encode
from pathlib import Path

import yaml

from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.fleet.credentials import read_password
from edgeq.fleet.operator.home import Home
from edgeq.fleet.settings import Broker
from edgeq.fleet.signing import Signer
from edgeq.fleet.wire import MAX_MESSAGE_BYTES, SHARED_CHUNKS, topic

OPERATOR_USER = "_operator"  # no device id starts with '_'
HASH_ROUNDS = 101  # Mosquitto's own; the passwords are random, so more would only slow a reconnecting fleet
_DEVICE_ACCESS = {"readwrite": ("status", "blob"), "write": ("state", "metrics", "event", "result")}
_DEVICE_ACCESS |= {"read": ("desired", "cmd")}


def _write_new(path: Path, text: str) -> None:
    if not path.exists():
        path.parent.mkdir(0o700, exist_ok=True)
        write_atomically(path, text.encode(), 0o600)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _acl(fleet: str) -> str:
    lines = [
        f"user {OPERATOR_USER}",
        f"topic readwrite {topic(fleet, '+', '#')}",
        "topic write homeassistant/sensor/+/+/config",
        "",
        "# %u is the device's id.",
    ]
    for access, kinds in _DEVICE_ACCESS.items():
        lines += [f"pattern {access} {topic(fleet, '%u', kind)}" for kind in kinds]
    lines += [
        f"pattern read {topic(fleet, SHARED_CHUNKS, '#')}",
        "pattern write homeassistant/sensor/%u/+/config",
    ]
    return "\n".join(lines) + "\n"


def _mosquitto_conf(folder: Path, broker: Broker) -> str:
    is_local = broker.host == "localhost" or (
        _is_address(broker.host) and ipaddress.ip_address(broker.host).is_loopback
    )
    lines = [f"listener {broker.port} {broker.host if is_local else ''}".strip()]
    if broker.tls:
        lines += [f"certfile {folder / 'broker.crt'}", f"keyfile {folder / 'broker.key'}"]
    lines += [
        f"user {getpass.getuser()}",
        "allow_anonymous false",
        f"password_file {folder / 'passwords'}",
        f"acl_file {folder / 'acl'}",
        "persistence true",
        f"persistence_location {folder}/",
        "autosave_interval 30",
        f"max_packet_size {MAX_MESSAGE_BYTES + 10_000}",
        "# The default of 1,000 would cut a large fleet's list short.",
        "max_queued_messages 100000",
        "set_tcp_nodelay true",
    ]
    return "\n".join(lines) + "\n"


def _make_certificate(folder: Path, host: str) -> None:
    name = f"subjectAltName={'IP' if _is_address(host) else 'DNS'}:{host}"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "7300", "-addext", name]
    command += ["-subj", "/CN=edgeq broker", "-keyout", "broker.key", "-out", "broker.crt"]
    try:
        subprocess.run(command, cwd=folder, check=True, capture_output=True, umask=0o077)
    except (OSError, subprocess.CalledProcessError):
        raise EdgeqError(
            f"openssl could not make a certificate. Install it, or put broker.crt and broker.key in {folder}."
        ) from None


def _password_line(user: str, password: str) -> str:
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, HASH_ROUNDS)
    return f"{user}:$7${HASH_ROUNDS}${b64encode(salt).decode()}${b64encode(digest).decode()}\n"


def revoke_login(home: Home, device: str) -> bool:
    """Whether it had one. Its folder gets a new password, for the day that the id is enrolled again."""
    passwords = home.path / "broker" / "passwords"
    lines = passwords.read_text().splitlines(keepends=True) if passwords.exists() else []
    kept = [line for line in lines if not line.startswith(f"{device}:")]
    if kept == lines:
        return False
    if (password := home.path / "devices" / device / "password").exists():
        write_atomically(password, _new_password().encode(), 0o600)
    write_atomically(passwords, "".join(kept).encode(), 0o600)
    return True


def _new_password() -> str:
    return secrets.token_urlsafe(24) + "\n"


class Enrolment:
    def __init__(self, home: Home, fleet: str, broker: Broker) -> None:
        self._home, self._fleet, self._broker = home, fleet, broker
        self.broker_folder = home.path.absolute() / "broker"

    def create_fleet(self) -> Signer:
        self._home.path.mkdir(0o700, parents=True, exist_ok=True)
        self.broker_folder.mkdir(0o700, exist_ok=True)
        if self._broker.tls and not (self.broker_folder / "broker.crt").exists():
            _make_certificate(self.broker_folder, self._broker.host)
        if not self._home.key_file.exists():
            self._home.write_signer(Signer())
        _write_new(self.broker_folder / "acl", _acl(self._fleet))
        _write_new(self.broker_folder / "mosquitto.conf", _mosquitto_conf(self.broker_folder, self._broker))
        self._add_user(self._home.config_file, OPERATOR_USER, {})
        return self._home.read_signer()

    def add_device(self, device: str, tags: list[str], public_key: str) -> Path:
        """The path of its configuration, beside which lie its password and the broker's certificate."""
        (self._home.path / "devices").mkdir(0o700, exist_ok=True)
        config = self._home.path / "devices" / device / "edgeq.yaml"
        self._add_user(config, device, {"device": device, "tags": tags, "trusted_keys": [public_key]})
        return config

    def _add_user(self, config: Path, user: str, more: dict[str, object]) -> None:
        section = {"broker": str(self._broker), "name": self._fleet, **more}
        section |= {"username": user, "password_file": "password"}
        _write_new(config.with_name("password"), _new_password())
        if self._broker.tls:
            _write_new(config.with_name("ca.crt"), (self.broker_folder / "broker.crt").read_text())
            section["ca_file"] = "ca.crt"
        passwords = self.broker_folder / "passwords"
        known = passwords.read_text() if passwords.exists() else ""
        if f"\n{user}:" not in f"\n{known}":
            line = _password_line(user, read_password(config.with_name("password")))
            write_atomically(passwords, (known + line).encode(), 0o600)
        _write_new(config, yaml.safe_dump({"version": 1, "fleet": section}, sort_keys=False))
