"""Passwords, certificates and other files that must stay closed to other users."""

from __future__ import annotations

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import decode_text, require_file
from edgeq.fleet.settings import PASSWORD_VARIABLE, FleetSettings

MAX_SECRET_BYTES = 16_000
HANDSHAKE_S = 5.0


@dataclass(frozen=True)
class Credentials:
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None


def _require_closed(path: Path) -> None:
    require_file(path, MAX_SECRET_BYTES)
    if path.stat().st_mode & 0o006:
        raise InputError(f"{path}: is open to other users. Run 'chmod o-rw' on it.")


def read_secret(path: Path) -> bytes:
    _require_closed(path)
    return path.read_bytes()


def read_password(path: Path) -> str:
    try:
        password = decode_text(read_secret(path)).strip()
        password.encode()  # json lets half a surrogate pair through
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    if len(password.splitlines()) != 1:
        raise InputError(f"{path}: is empty or has several lines. Put the password alone on one line.")
    return password


class _ImpatientSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        self.settimeout(HANDSHAKE_S)  # paho 2.1 allows a whole keepalive, and the loop waits meanwhile
        super().do_handshake(block)


def _tls_context(settings: FleetSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # checks the chain and the host's name
    context.sslsocket_class = _ImpatientSocket
    try:
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
        else:
            context.load_default_certs()
    except OSError:
        raise InputError(f"{settings.ca_file}: holds no certificate. Use the authority's PEM file.") from None
    if settings.cert_file:
        _require_closed(settings.key_file or settings.cert_file)
        try:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
        except OSError:
            raise InputError(
                f"{settings.cert_file}: is no certificate, or 'key_file' is not its key. "
                "Use a matching PEM pair with no passphrase."
            ) from None
    return context


def load_credentials(settings: FleetSettings) -> Credentials:
    password = (
        read_password(settings.password_file) if settings.password_file else os.getenv(PASSWORD_VARIABLE)
    )
    return Credentials(
        password, _tls_context(settings) if any(each.tls for each in settings.brokers) else None
    )
