"""Where the server may listen. Free of the extra's libraries, so that `service install` can ask too."""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import decode_text, require_file
from edgeq.units import parse_address

USUAL_ADDRESS = "127.0.0.1:8000"
TOKEN_VARIABLE = "EDGEQ_SERVE_TOKEN"
MOST_TOKEN_BYTES = 4096
LONGEST_SOCKET_PATH = 107


@dataclass(frozen=True)
class Addresses:
    http: tuple[str, int] | None
    frigate: str | None
    token: str | None = field(repr=False)


def checked_addresses(
    listen: str | None,
    frigate: str | None,
    token_file: Path | None,
    no_auth: bool,
    environment: Mapping[str, str] = os.environ,
) -> Addresses:
    http = parse_address(listen or USUAL_ADDRESS) if listen or not frigate else None
    token = _read_token(token_file, environment)
    if http and not (_is_loopback(http[0]) or token or no_auth):
        raise InputError(
            f"Other machines can reach {http[0]}. Give a token with --token-file or {TOKEN_VARIABLE}, "
            "or add --no-auth to go without."
        )
    return Addresses(http, frigate and _checked_endpoint(frigate, no_auth), token)


def _checked_endpoint(endpoint: str, no_auth: bool) -> str:
    transport, _, place = endpoint.partition("://")
    if transport == "ipc" and place and not place.startswith(("@", "*")):
        if len(os.fsencode(place)) > LONGEST_SOCKET_PATH:
            raise InputError(
                f"--frigate: a socket's path has at most {LONGEST_SOCKET_PATH} bytes. Shorten it."
            )
        return endpoint
    if transport != "tcp":
        raise InputError(
            f"--frigate: '{endpoint[:60]}' is no endpoint. Write ipc:///PATH or tcp://HOST:PORT."
        )
    host, port = parse_address(place)
    if not _is_loopback(host) and not no_auth:
        raise InputError(
            f"Frigate's exchange has no login, so whoever reaches {host} could upload a model. "
            "Use a socket file (ipc:///PATH), or add --no-auth."
        )
    host = "127.0.0.1" if host == "localhost" else host
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def make_way_for(endpoint: str) -> None:
    """ZeroMQ deletes whatever is at a socket's path, even another server's socket."""
    if not endpoint.startswith("ipc://"):
        return
    path = Path(endpoint.removeprefix("ipc://"))
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_socket():
        raise InputError(f"{path}: is in use, and is no socket. Choose another path.")
    with socket.socket(socket.AF_UNIX) as line:
        if line.connect_ex(str(path)) == 0:
            raise InputError(f"{path}: another server listens there. Stop it, or choose another path.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _read_token(path: Path | None, environment: Mapping[str, str]) -> str | None:
    if path is None:
        token = environment.get(TOKEN_VARIABLE, "").strip()
    else:
        require_file(path, MOST_TOKEN_BYTES)
        try:
            token = decode_text(path.read_bytes()).strip()
        except UnicodeError:
            token = ""
    if (path or token) and not (token and token.isascii() and token.isprintable() and " " not in token):
        raise InputError(
            f"{path or TOKEN_VARIABLE}: a token is one word of ASCII. Make one with: openssl rand -hex 24"
        )
    return token or None
