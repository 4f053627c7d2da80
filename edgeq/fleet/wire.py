"""Topics, names, limits and the JSON envelope: what both ends agree on."""

from __future__ import annotations

import json
import math
import re
from typing import Any, TypeVar

from edgeq.errors import InputError
from edgeq.fleet.actions import Document
from edgeq.options.groups import SampleOptions

VERSION = 1
# The options that an order may hold, each with the first protocol that has it.
OPTION_PROTOCOLS = {name: each.protocol for name, each in SampleOptions.declared().items() if each.protocol}
# Choices that came later than their option, as its name and the word, each with its first protocol.
WORD_PROTOCOLS = {
    (name, word): protocol
    for name, each in SampleOptions.declared().items()
    for word, protocol in each.later_words.items()
}
# What a device understands within this version; the first edgeq did not say, and counts as 1.
PROTOCOL = max(2, *OPTION_PROTOCOLS.values(), *WORD_PROTOCOLS.values())
MAX_MESSAGE_BYTES = 120_000  # hosted brokers stop near 128 KB
CHUNK_BYTES = 64 * 1024
WINDOW_CHUNKS = 8
MAX_TEXT = 500
SHARED_CHUNKS = "_shelf"  # where a device's id goes, for chunks that all devices share; no id starts with '_'

# No dots: NATS refuses them in a topic.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
SHA256 = re.compile(r"[0-9a-f]{64}")

Value = TypeVar("Value")


class Rejected(Exception):
    """A message that is not obeyed. `reason` names the counter that it adds to."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def is_name(text: object) -> bool:
    """Whether this can name a fleet, a device, a tag or a change."""
    return isinstance(text, str) and _NAME.fullmatch(text) is not None


def parse_name(text: str) -> str:
    if not is_name(text):
        raise InputError(
            f"'{text[:70]}' cannot be a name. Use up to 64 letters, digits, '-' and '_', "
            "starting with a letter or digit."
        )
    return text


def topic(fleet: str, device: str, kind: str) -> str:
    return f"edgeq/v{VERSION}/{fleet}/{device}/{kind}"


def split_topic(name: str) -> tuple[str, str]:
    """The device and the kind of message."""
    levels = name.split("/")
    return (levels[3], levels[4]) if len(levels) > 4 else ("", "")


def chunk_topic(fleet: str, sha256: str, index: int) -> str:
    return topic(fleet, SHARED_CHUNKS, f"blob/{sha256}/{index}")


def chunk_count(size_bytes: int) -> int:
    return -(-size_bytes // CHUNK_BYTES)


def encode(document: Document) -> bytes:
    versioned = {"v": VERSION, **document}
    try:
        return json.dumps(versioned, separators=(",", ":"), allow_nan=False, default=str).encode()
    except ValueError:  # a sensor's NaN goes out as unknown
        return encode(json.loads(json.dumps(document, default=str), parse_constant=lambda name: None))


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def decode(payload: bytes) -> Document:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Rejected("oversized")
    try:
        document = _DECODER.decode(payload.decode())
    except (ValueError, RecursionError):
        raise Rejected("malformed") from None
    if not isinstance(document, dict) or document.get("v") != VERSION:
        raise Rejected("malformed")
    return document


def dig(document: Any, kind: type[Value], *path: str) -> Value | None:
    """The value at `path` if it has this type. The other end may have sent anything."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    if type(document) is int and abs(document) > 2**53:
        return None
    if kind is float and type(document) is int:
        document = float(document)
    return document if type(document) is kind else None


def need(document: Any, kind: type[Value], *path: str) -> Value:
    value = dig(document, kind, *path)
    if value is None:
        raise Rejected("malformed")
    return value
